#include "client/cli/report/verdict.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gpuferry::cli {
namespace {

// Packet headers leave a healthy link 75 to 90% of its rate. One that has lost a generation or
// half of its lanes is under 50%.
constexpr double kMinShareOfLink = 0.6;
constexpr double kMinShareOfOtherDirection = 0.7;

Grade Passes(bool condition) { return condition ? Grade::kOk : Grade::kFail; }

Finding JudgeTraining(const v1::PcieLink& link) {
  const auto below = [](uint32_t now, uint32_t most) { return now != 0 && now < most; };
  const std::string now = FormatLink(link.generation(), link.width());
  const std::string most = FormatLink(link.max_generation(), link.max_width());
  if (below(link.generation(), link.max_generation()) || below(link.width(), link.max_width())) {
    return {"link", Grade::kFail,
            absl::StrCat(now, " under load, but the GPU and its slot can do ", most,
                         "; check the slot, the riser and the firmware settings")};
  }
  if (now == "unknown" || most == "unknown") {
    return {"link", Grade::kUnknown,
            absl::StrCat("the link is ", now, " and its maximum is ", most)};
  }
  return {"link", Grade::kOk, absl::StrCat(now, " under load, its maximum")};
}

Finding JudgeBandwidth(const v1::PcieLink& link, double slower) {
  const std::optional<double> rate = LinkGbps(link.generation(), link.width());
  if (!rate) return {"bandwidth", Grade::kUnknown, "no link speed to compare with"};
  if (slower > *rate) {
    return {"bandwidth", Grade::kUnknown,
            absl::StrFormat("%.1f GB/s is more than the reported link can carry", slower)};
  }
  return {"bandwidth", Passes(slower >= kMinShareOfLink * *rate),
          absl::StrFormat("%.0f%% of the link's %.1f GB/s; at least %.0f%% is expected",
                          100 * slower / *rate, *rate, 100 * kMinShareOfLink)};
}

}  // namespace

const char* NameOf(Grade grade) {
  return std::array{"ok", "unknown", "fail"}[static_cast<int>(grade)];
}

bool IsAboutSpeed(const Finding& finding) {
  return finding.rule == "bandwidth" || finding.rule == "balance" || finding.rule == "minimum";
}

Grade Worst(const std::vector<Finding>& findings) {
  Grade worst = Grade::kOk;
  for (const Finding& finding : findings) worst = std::max(worst, finding.grade);
  return worst;
}

std::string FormatLink(uint32_t generation, uint32_t width) {
  return generation == 0 || width == 0 ? "unknown" : absl::StrCat("PCIe ", generation, " x", width);
}

std::optional<double> LinkGbps(uint32_t generation, uint32_t width) {
  constexpr std::array kLaneGbits = {2.5 * 8 / 10,     5.0 * 8 / 10,     8.0 * 128 / 130,
                                     16.0 * 128 / 130, 32.0 * 128 / 130, 64.0 * 242 / 256};
  if (generation == 0 || generation > kLaneGbits.size() || width == 0) return std::nullopt;
  return kLaneGbits[generation - 1] * width / 8;
}

const v1::TransferResult* FindPinned(const v1::MeasureTransfersResponse& size,
                                     v1::Direction direction) {
  for (const v1::TransferResult& result : size.results()) {
    if (result.direction() == direction && result.host_memory() == v1::HOST_MEMORY_PINNED)
      return &result;
  }
  return nullptr;
}

std::vector<Finding> JudgeLink(const v1::MeasureTransfersResponse& size,
                               std::optional<double> min_gbps) {
  if (size.backend() != "cuda") {
    return {{"backend", Grade::kFail, "the daemon computes on the CPU, not a GPU"}};
  }
  const v1::TransferResult* in = FindPinned(size, v1::DIRECTION_TO_DEVICE);
  const v1::TransferResult* out = FindPinned(size, v1::DIRECTION_FROM_DEVICE);
  if (in == nullptr || out == nullptr)
    return {{"data", Grade::kFail, "a direction was not measured"}};
  const double slower = std::min(in->gbps(), out->gbps());
  const double faster = std::max(in->gbps(), out->gbps());
  const bool intact = in->verified() && out->verified();

  std::vector<Finding> findings = {
      {"data", Passes(intact), intact ? "every byte arrived" : "bytes changed on their way"},
      JudgeTraining(size.link()),
      JudgeBandwidth(size.link(), slower),
      {"balance", Passes(slower >= kMinShareOfOtherDirection * faster),
       absl::StrFormat("%.1f GB/s to the GPU, %.1f GB/s from it", in->gbps(), out->gbps())}};
  if (min_gbps) {
    findings.push_back({"minimum", Passes(slower >= *min_gbps),
                        absl::StrFormat("%.1f GB/s; at least %g is required", slower, *min_gbps)});
  }
  for (Finding& finding : findings) {
    if (IsAboutSpeed(finding) && finding.grade == Grade::kFail &&
        (in->disturbed() || out->disturbed())) {
      finding.message += " (other traffic may be the cause)";
      if (finding.rule != "minimum") finding.grade = Grade::kUnknown;
    }
  }
  return findings;
}

std::string Bottleneck(const EndToEnd& path, const std::string& link_name,
                       std::optional<double> link_ms) {
  std::vector<std::pair<double, std::string>> stages;
  if (path.network) stages.emplace_back(path.network->median_ms, "network");
  if (path.staging) stages.emplace_back(path.staging->median_ms, "staging");
  if (link_ms) stages.emplace_back(*link_ms, link_name);
  const auto slowest = std::ranges::max_element(stages);
  // If no stage explains even a third of the time, the call's fixed cost does.
  if (slowest != stages.end() && 3 * slowest->first >= path.total.median_ms) return slowest->second;
  return link_ms ? "call overhead" : "call overhead or " + link_name + " (not measured)";
}

}  // namespace gpuferry::cli
