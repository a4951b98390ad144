#include <numeric>

#include "server/engine/bench/benchmark_turn.h"
#include "server/engine/bench/overlap_benchmark.h"
#include "server/engine/bench/transfer_benchmark.h"
#include "server/engine/exec/job.h"
#include "tests/support/backend.h"
#include "tests/support/faulty_device.h"

namespace gpuferry::server {
namespace {

using testing::Each;
using testing::Field;

absl::Status Never() { return absl::OkStatus(); }

TEST(Statistics, GivesKnownAnswers) {
  const auto of = [](const std::vector<int>& values) {
    std::vector<absl::Duration> samples(values.size());
    std::ranges::transform(values, samples.begin(), [](int ms) { return absl::Milliseconds(ms); });
    return Statistics::Of(samples);
  };
  EXPECT_THAT(of({7}), testing::FieldsAre(1, 7, 7, 7, 7, 7, 0));
  EXPECT_THAT(of({9, 1, 5}), testing::FieldsAre(3, 5, 1, 5, 9, 9, 4));
  EXPECT_THAT(of({2, 2, 10, 2}), testing::FieldsAre(4, 4, 2, 2, 10, 10, 4));
  std::vector<int> ramp(200);
  std::iota(ramp.rbegin(), ramp.rend(), 1);
  EXPECT_EQ(of(ramp).median_ms, 100.5);
  EXPECT_EQ(of(ramp).p99_ms, 198);
  EXPECT_EQ(Gbps(3'000'000, 2), 1.5);
}

TEST(Repeats, LeavesTheWarmUpOut) {
  int runs = 0;
  const Statistics time = Repeats{3, 2}.Run([&] { return absl::Milliseconds(++runs); }).value();
  EXPECT_THAT(time, testing::FieldsAre(3, 4, 3, 4, 5, 5, 1));
}

class BenchmarkTest : public BackendTest {
 protected:
  static constexpr uint64_t kSize = 4099;

  void SetUp() override {
    BackendTest::SetUp();
    if (device_)
      engine_ = Engine::Create(InjectFaults(std::move(device_), faults_), {kMiB}).value();
  }

  absl::StatusOr<std::vector<TransferResult>> Transfers(const Interrupt& interrupt = Never) {
    using enum Direction;
    const TransferPlan plan = {{kSize},
                               {kToDevice, kFromDevice, kRoundTrip, kBothWays, kDeviceToDevice},
                               {HostMemory::kPinned, HostMemory::kPageable},
                               {1, 0}};
    std::vector<TransferResult> results;
    GF_RETURN_IF_ERROR(MeasureTransfers({*engine_, engine_->accounts()[""], interrupt}, plan,
                                        [&](const SizeResult& size) { results = size.results; }));
    return results;
  }

  absl::StatusOr<OverlapResult> Overlap() {
    return MeasureOverlap({*engine_, engine_->accounts()[""], Never},
                          {3, kSize, absl::Microseconds(10), 2});
  }

  Faults faults_;
  std::unique_ptr<Engine> engine_;
};

TEST_P(BenchmarkTest, NoticesOneLostByte) {
  EXPECT_THAT(Transfers().value(),
              testing::AllOf(testing::SizeIs(9), Each(Field(&TransferResult::verified, true))));
  EXPECT_TRUE(Overlap()->verified);
  faults_.corrupt_size = kSize;
  EXPECT_THAT(Transfers().value(), Each(Field(&TransferResult::verified, false)));
  EXPECT_FALSE(Overlap()->verified);
}

TEST_P(BenchmarkTest, NoticesOtherTraffic) {
  EXPECT_THAT(Transfers().value(), Each(Field(&TransferResult::disturbed, false)));
  EXPECT_FALSE(Overlap()->disturbed);
  const Job other({*engine_, engine_->accounts()[""], Never});
  EXPECT_THAT(Transfers().value(), Each(Field(&TransferResult::disturbed, true)));
  EXPECT_TRUE(Overlap()->disturbed);
}

TEST_P(BenchmarkTest, WaitsForItsTurn) {
  const Caller caller = {*engine_, engine_->accounts()[""], Never};
  const auto first = BenchmarkTurn::Take(caller);
  EXPECT_TRUE(Fails(Transfers([] { return absl::CancelledError("gone"); }),
                    absl::StatusCode::kCancelled, "waiting for another benchmark"));
}

TEST_P(BenchmarkTest, SurvivesEachDeviceCallFailing) {
  int calls = 0;
  for (bool failed = true; failed; ++calls) {
    faults_.FailAfter(calls);
    absl::Status status = Overlap().status();
    if (status.ok()) status = Transfers().status();
    failed = faults_.Disarm();
    ASSERT_TRUE(status.ok() || (failed && Fails(status, absl::StatusCode::kInternal, "injected")));
    ASSERT_EQ(
        engine_->allocator().device_budget().used() + engine_->allocator().host_budget().used(), 0);
  }
  EXPECT_GT(calls, 200);
}

ON_BACKENDS(BenchmarkTest, "cpu", "cuda");

}  // namespace
}  // namespace gpuferry::server
