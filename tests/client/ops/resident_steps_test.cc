// Computations that make their result's buffer, and the frees that they carry.

#include "absl/time/clock.h"

#include "tests/support/delay_relay.h"
#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

constexpr absl::Duration kRoundTrip = absl::Milliseconds(200);

class ResidentStepTest : public ServiceTest {
 protected:
  Client ConnectThroughRelay() {
    relay_.emplace(server_->addresses()[0].port, absl::ToChronoNanoseconds(kRoundTrip / 2));
    return Client::Connect({.address = relay_->address(), .transport = carrier()}).value();
  }
  size_t Buffers() const { return engine_->buffers().count(); }

  const std::vector<float> ones_ = std::vector(1000, 1.0F);
  std::optional<DelayRelay> relay_;
};

TEST_P(ResidentStepTest, AStepIsOneRoundTrip) {
  // With no room for a fourth buffer, each step needs the free that it carries.
  Start({.pinned_pool_bytes = kMiB, .memory_limit_bytes = 3 * kMiB});
  const std::vector ones(kMiB / 4, 1.0F);
  const Client client = ConnectThroughRelay();
  const Buffer x = client.Upload(ones).value();
  Buffer y = client.EvaluateToBuffer("x + x", {{"x", x}}).value();
  y = client.EvaluateToBuffer("y + x", {{"y", y}, {"x", x}}).value();  // It compiles the kernel.
  constexpr int kSteps = 8;
  const Stopwatch watch;
  for (int step = 0; step < kSteps; ++step) {
    y = step % 2 == 0 ? client.EvaluateToBuffer("y + x", {{"y", y}, {"x", x}}).value()
                      : client.FusedMultiplyAddToBuffer(y, x, x).value();
    EXPECT_EQ(Buffers(), 3);
  }
  EXPECT_EQ(watch.elapsed() / kSteps / kRoundTrip, 1);
  EXPECT_LT(watch.elapsed(), 1.4 * kSteps * kRoundTrip);
  EXPECT_THAT(Fetch<float>(y), testing::Each(3 + kSteps));
  EXPECT_TRUE(Eventually([&] { return Buffers() == 2; }));  // No call came for the last free.
}

TEST_P(ResidentStepTest, FreesOutliveACallThatFails) {
  Start();
  const Buffer x = client_->Upload(ones_).value();
  ASSERT_OK(client_->Upload(ones_));
  EXPECT_TRUE(Fails(client_->EvaluateToBuffer("-x", {{"x", x}}, {absl::Now()}),
                    StatusCode::kDeadlineExceeded));
  EXPECT_TRUE(Eventually([&] { return Buffers() == 1; }));
}

TEST_P(ResidentStepTest, ARetryLeavesOneResultAndLosesNoFree) {
  Start();
  const Client client = ConnectThroughRelay();
  const Buffer x = client.Upload(ones_).value();
  ASSERT_OK(client.Upload(ones_));
  const std::jthread cutter([&] {
    absl::SleepFor(kRoundTrip / 8);
    relay_->Cut();
  });
  const Buffer y = client.FusedMultiplyAddToBuffer(x, x, x).value();
  EXPECT_THAT(Fetch<float>(y), testing::Each(2));
  EXPECT_TRUE(Eventually([&] { return Buffers() == 2; }));
}

TEST_P(ResidentStepTest, ACancelledStepLeavesNoResult) {
  Start();
  const Client client = ConnectThroughRelay();
  const Buffer x = client.Upload(ones_).value();
  // The reply comes after the deadline, but within the grace.
  EXPECT_OK(client.FusedMultiplyAddToBuffer(x, x, x, {absl::Now() + kRoundTrip / 2}));
  EXPECT_TRUE(Eventually([&] { return Buffers() == 1; }));
}

TEST_P(ResidentStepTest, HostArraysOfAnySizeGiveABufferOfTheirShape) {
  Start();
  for (const Transport transport : {carrier(), Transport::kAuto, Transport::kShared}) {
    transport_ = transport;
    client_ = Connect();
    for (const size_t rows : {0, 1, 400'001}) {
      const std::vector<int32_t> values(3 * rows, 2);
      const Input x(values, {rows, 3});
      const Buffer y = client_->EvaluateToBuffer("x / 4", {{"x", x}}).value();
      EXPECT_EQ(y.info().spec, (ArraySpec{Dtype::kFloat64, {rows, 3}}));
      EXPECT_TRUE(Fetch<double>(y) == std::vector(3 * rows, 0.5));
      const Buffer sum = client_->EvaluateToBuffer("sum(x)", {{"x", x}}).value();
      EXPECT_EQ(sum.info().spec, (ArraySpec{Dtype::kInt64, {}}));
      EXPECT_THAT(Fetch<int64_t>(sum), testing::ElementsAre(6 * rows));
    }
  }
}

ON_BACKENDS_AND_CARRIERS(ResidentStepTest);

}  // namespace
}  // namespace gpuferry
