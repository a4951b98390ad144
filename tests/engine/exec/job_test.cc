#include "server/engine/exec/job.h"

#include <thread>

#include "absl/time/clock.h"

#include "tests/support/backend.h"
#include "tests/support/data.h"
#include "tests/support/faulty_device.h"

namespace gpuferry::server {
namespace {

absl::Status Never() { return absl::OkStatus(); }

template <typename T>
ByteReader ReaderOf(const std::vector<T>& values) {
  return ByteReader(std::as_bytes(std::span(values)));
}

template <typename T>
Sink AppendTo(std::vector<T>& values) {
  return [&values](std::span<const std::byte> bytes, Slot&) {
    const auto* first = reinterpret_cast<const T*>(bytes.data());
    std::copy_n(first, bytes.size() / sizeof(T), std::back_inserter(values));
  };
}

class JobTest : public BackendTest {
 protected:
  void Start(uint64_t pool_bytes) {
    engine_ = Engine::Create(InjectFaults(std::move(device_), faults_), {pool_bytes}).value();
  }

  // Bits 0 to 3 of `resident` put a, b, c and the result in buffers.
  template <typename T>
  absl::StatusOr<std::vector<T>> Fma(const FmaCase<T>& data, int resident) {
    const uint64_t count = data.a.size();
    std::vector<T> out;
    const Sink sink = AppendTo(out);
    Account& account = engine_->accounts()[""];
    Job job({*engine_, account, Never});
    std::array<std::byte*, 4> places{};
    for (int i = 0; i < 4; ++i) {
      GF_ASSIGN_OR_RETURN(BufferRef buffer,
                          engine_->buffers().Allocate(account, {DtypeOf<T>(), {count}}));
      places[i] = job.Hold(buffer).data();
    }
    std::array readers = {ReaderOf(data.a), ReaderOf(data.b), ReaderOf(data.c)};
    std::array<Source, 3> sources;
    for (int i = 0; i < 3; ++i) {
      const bool staged = (resident >> i & 1) == 0;
      if (!staged) GF_RETURN_IF_ERROR(job.CopyIn(readers[i], places[i]));
      sources[i] = {sizeof(T), staged ? &readers[i] : nullptr, places[i]};
    }
    GF_RETURN_IF_ERROR(job.Drain());
    Target target = ToMemory{sizeof(T), places[3]};
    if (resident < 8) target = ToSink{sizeof(T), &sink};
    GF_ASSIGN_OR_RETURN(const Kernel* kernel, job.GetKernel(FmaKernel{DtypeOf<T>()}));
    GF_RETURN_IF_ERROR(job.Compute(*kernel, sources, target, count));
    GF_RETURN_IF_ERROR(job.Drain());
    if (resident >= 8) GF_RETURN_IF_ERROR(job.CopyOut(places[3], count * sizeof(T), sink));
    GF_RETURN_IF_ERROR(job.Drain());
    return out;
  }

  template <typename T>
  void CheckBoundaries() {
    // A slot holds one to four arrays, and the same goes for a step small enough to skip the
    // copies.
    const size_t slot = engine_->pool().slot_bytes() / sizeof(T);
    const size_t direct = 64 * kKiB / sizeof(T);
    for (const size_t count : Around({1, 16, direct / 4, direct / 48 * 16, direct / 2, direct,
                                      slot / 48 * 16, slot, 5 * slot})) {
      const FmaCase<T> data(count, count);
      for (const int resident : {0, 1, 6, 7, 8, 10, 13, 15}) {
        EXPECT_TRUE(data.IsResult(Fma(data, resident).value())) << "resident " << resident;
      }
    }
  }

  Faults faults_;
  std::unique_ptr<Engine> engine_;
};

TEST_P(JobTest, FmaIsExactAroundEveryStepBoundary) {
  Start(512 * kKiB);
  CheckBoundaries<float>();
  CheckBoundaries<double>();
  EXPECT_EQ(engine_->pool().slots_in_use(), 0);
}

TEST_P(JobTest, ManyJobsShareFourSlots) {
  Start(64 * kKiB);
  std::vector<std::jthread> threads(16);
  for (int i = 0; i < 16; ++i) {
    threads[i] = std::jthread([this, i] {
      const FmaCase<float> data(50'000, i);
      EXPECT_TRUE(data.IsResult(Fma(data, i).value()));
    });
  }
}

TEST_P(JobTest, ACancelledJobKeepsItsSlotsUntilTheDeviceIsDone) {
  Start(64 * kKiB);
  faults_.Hold(true);
  std::atomic<bool> cancelled = false;
  std::jthread thread([&] {
    const std::vector<uint8_t> bytes = RandomBytes(kMiB, 1);
    ByteReader reader = ReaderOf(bytes);
    int polls = 0;
    Account& account = engine_->accounts()[""];
    Job job({*engine_, account,
             [&] { return ++polls > 2 ? absl::CancelledError() : absl::OkStatus(); }});
    const Buffer& buffer =
        job.Hold(engine_->buffers().Allocate(account, {Dtype::kUint8, {kMiB}}).value());
    cancelled = absl::IsCancelled(job.CopyIn(reader, buffer.data()));
  });
  EXPECT_TRUE(Eventually([&] { return cancelled.load(); }));
  absl::SleepFor(absl::Milliseconds(20));
  // Three steps were queued without waiting for the first, so they overlap.
  EXPECT_EQ(engine_->pool().slots_in_use(), 3);
  EXPECT_EQ(engine_->allocator().device_budget().used(), kMiB);
  faults_.Hold(false);
  thread.join();
  EXPECT_EQ(engine_->pool().slots_in_use(), 0);
  EXPECT_EQ(engine_->allocator().device_budget().used(), 0);
}

TEST_P(JobTest, SurvivesEachDeviceCallFailing) {
  Start(512 * kKiB);
  const FmaCase<float> data(40'000, 1);
  int calls = 0;
  for (bool failed = true; failed; ++calls) {
    faults_.FailAfter(calls);
    const auto out = Fma(data, 1);
    failed = faults_.Disarm();
    ASSERT_TRUE(failed ? Fails(out, absl::StatusCode::kInternal, "injected") : data.IsResult(*out));
    ASSERT_EQ(engine_->pool().slots_in_use(), 0);
    ASSERT_EQ(engine_->allocator().device_budget().used(), 0);
    // Not in the first rounds: a success would leave no streams and events to be created.
    ASSERT_TRUE(calls < 20 || data.IsResult(Fma(data, 1).value()));
  }
  EXPECT_GT(calls, 50);
}

ON_BACKENDS(JobTest, "cpu", "cuda");

}  // namespace
}  // namespace gpuferry::server
