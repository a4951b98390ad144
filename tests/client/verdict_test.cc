#include "client/cli/report/verdict.h"

#include "gtest/gtest.h"

namespace gpuferry::cli {
namespace {

struct Host {
  double in = 53;
  double out = 54;
  std::array<uint32_t, 4> link = {5, 16, 5, 16};
  std::optional<double> min_gbps;
  bool verified = true;
  bool disturbed = false;
  std::string backend = "cuda";
};

// The findings that are not ok, such as "link:fail ".
std::string Judge(const Host& host) {
  v1::MeasureTransfersResponse size;
  size.set_backend(host.backend);
  size.mutable_link()->set_generation(host.link[0]);
  size.mutable_link()->set_width(host.link[1]);
  size.mutable_link()->set_max_generation(host.link[2]);
  size.mutable_link()->set_max_width(host.link[3]);
  for (const v1::Direction direction : {v1::DIRECTION_TO_DEVICE, v1::DIRECTION_FROM_DEVICE}) {
    v1::TransferResult& result = *size.add_results();
    result.set_direction(direction);
    result.set_host_memory(v1::HOST_MEMORY_PINNED);
    result.set_gbps(direction == v1::DIRECTION_TO_DEVICE ? host.in : host.out);
    result.set_verified(host.verified || direction == v1::DIRECTION_TO_DEVICE);
    result.set_disturbed(host.disturbed);
  }
  std::string summary;
  for (const Finding& finding : JudgeLink(size, host.min_gbps)) {
    if (finding.grade != Grade::kOk) summary += finding.rule + ":" + NameOf(finding.grade) + " ";
  }
  return summary;
}

TEST(Verdict, KnowsTheLinkRates) {
  EXPECT_EQ(LinkGbps(1, 1), 0.25);
  EXPECT_NEAR(LinkGbps(3, 16).value(), 15.754, 0.001);
  EXPECT_NEAR(LinkGbps(5, 16).value(), 63.015, 0.001);
  EXPECT_FALSE(LinkGbps(0, 16) || LinkGbps(4, 0) || LinkGbps(9, 16));
}

TEST(Verdict, GivesKnownAnswers) {
  EXPECT_EQ(Judge({}), "");
  EXPECT_EQ(Judge({12, 13, {3, 16, 3, 16}}), "");
  EXPECT_EQ(Judge({25, 26, {4, 16, 5, 16}}), "link:fail ");
  EXPECT_EQ(Judge({25, 26, {5, 8, 5, 16}}), "link:fail ");
  EXPECT_EQ(Judge({25, 26}), "bandwidth:fail ");
  EXPECT_EQ(Judge({38, 56}), "balance:fail ");
  EXPECT_EQ(Judge({.min_gbps = 53}), "");
  EXPECT_EQ(Judge({.min_gbps = 53.5}), "minimum:fail ");
  EXPECT_EQ(Judge({.verified = false, .disturbed = true}), "data:fail ");
  EXPECT_EQ(Judge({.backend = "cpu"}), "backend:fail ");
}

TEST(Verdict, DoesNotGuess) {
  EXPECT_EQ(Judge({.link = {}}), "link:unknown bandwidth:unknown ");
  EXPECT_EQ(Judge({.link = {0, 8, 0, 16}}), "link:fail bandwidth:unknown ");
  EXPECT_EQ(Judge({.link = {3, 16, 3, 16}}), "bandwidth:unknown ");
  EXPECT_EQ(Judge({.in = 20, .min_gbps = 30, .disturbed = true}),
            "bandwidth:unknown balance:unknown minimum:fail ");
}

TEST(Verdict, NamesTheSlowestStage) {
  const auto ms = [](double median) { return Statistics{.median_ms = median}; };
  EXPECT_EQ(Bottleneck({.total = ms(10), .network = ms(8), .staging = ms(3)}, "PCIe", 2),
            "network");
  EXPECT_EQ(Bottleneck({.total = ms(10), .network = ms(4), .staging = ms(6)}, "PCIe", 2),
            "staging");
  EXPECT_EQ(Bottleneck({.total = ms(10), .network = ms(4)}, "PCIe", 9), "PCIe");
  EXPECT_EQ(Bottleneck({.total = ms(10)}, "PCIe", 1), "call overhead");
  EXPECT_EQ(Bottleneck({.total = ms(10)}, "PCIe", {}), "call overhead or PCIe (not measured)");
}

}  // namespace
}  // namespace gpuferry::cli
