#include <atomic>
#include <random>
#include <thread>

#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/generic/generic_stub.h"

#include "gpuferry/base/cpus.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/grpc_types.h"
#include "gpuferry/wire/health.pb.h"
#include "server/supervise.h"
#include "tests/support/data.h"
#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;
using grpc::health::v1::HealthCheckResponse;

class FaultTest : public ServiceTest {
 protected:
  // Uploads, computes in two ways and downloads. Any result that arrives must be right.
  static absl::Status RunMainJob(const Client& client, const FmaCase<float>& data,
                                 const CallOptions& options = {}) {
    GF_ASSIGN_OR_RETURN(const Buffer a, client.Upload(data.a, options));
    std::vector<float> out(data.a.size());
    GF_RETURN_IF_ERROR(client.FusedMultiplyAdd(a, data.b, data.c, out, options));
    EXPECT_TRUE(data.IsResult(out));
    GF_RETURN_IF_ERROR(client.FusedMultiplyAdd(a, data.b, data.c, a, options));
    std::ranges::fill(out, 0);
    GF_RETURN_IF_ERROR(client.Download(a, out, options));
    EXPECT_TRUE(data.IsResult(out));
    return absl::OkStatus();
  }

  // While these threads live, every turn is taken and more of them wait for one.
  std::vector<std::jthread> Crowd() const {
    std::vector<std::jthread> crowd(16 + UsableCpus());
    for (std::jthread& other : crowd) {
      other = std::jthread([this](const std::stop_token& stop) {
        for (server::BulkScheduler::Holder turn(engine_->bulk_scheduler());
             !stop.stop_requested();) {
          turn.Wait([] { return absl::OkStatus(); }).IgnoreError();
          absl::SleepFor(absl::Milliseconds(50));
        }
      });
    }
    return crowd;
  }

  HealthCheckResponse::ServingStatus Health() const {
    grpc::GenericStub stub(
        grpc::CreateChannel(server_->addresses()[0].ToUri(), grpc::InsecureChannelCredentials()));
    grpc::ClientContext context;
    grpc::ByteBuffer reply;
    const grpc::ByteBuffer request = ToGrpc(Serialize(grpc::health::v1::HealthCheckRequest()));
    absl::Notification done;
    stub.UnaryCall(&context, "/grpc.health.v1.Health/Check", {}, &request, &reply,
                   [&](const grpc::Status&) { done.Notify(); });
    done.WaitForNotification();
    HealthCheckResponse response;
    EXPECT_OK(Parse(FromGrpc(reply).value(), response));
    return response.status();
  }
};

TEST_P(FaultTest, RandomCancellationOnATinyPoolLosesNothing) {
  Start({.pinned_pool_bytes = 256 * kKiB, .buffer_ttl = absl::Seconds(6)});
  std::atomic<size_t> late = 0;
  std::atomic<int> stopped = 0;
  std::vector<std::jthread> threads(32);
  for (int seed = 0; seed < 32; ++seed) {
    threads[seed] = std::jthread([&, seed] {
      std::mt19937 random(seed);
      const Client client = Connect(2);
      const FmaCase<float> data(seed % 4 == 0 ? 1'100'000 : random() % 400'000, seed);
      for (int round = 0; round < 6; ++round) {
        std::stop_source source;
        CallOptions options = {.stop = source.get_token()};
        options.progress = [&, left = random() % 20](uint64_t, uint64_t) mutable {
          if (left-- == 0) source.request_stop();
        };
        if (round % 2 == 0) options.deadline = absl::Now() + absl::Milliseconds(random() % 200);
        const Stopwatch watch;
        const absl::Status status = RunMainJob(client, data, options);
        if (!status.ok() && watch.elapsed() > absl::Seconds(1)) ++late;
        stopped += !status.ok();
        EXPECT_TRUE(status.ok() || absl::IsCancelled(status) || absl::IsDeadlineExceeded(status))
            << status;
      }
      EXPECT_OK(RunMainJob(client, data));
    });
  }
  threads.clear();
  EXPECT_GT(stopped, 32);
  // A reply that comes after the client's second of grace is lost, and its buffer can only expire.
  // A job makes one buffer.
  EXPECT_LE(engine_->buffers().count(), late);
  EXPECT_TRUE(EverythingIsBack());
}

TEST_P(FaultTest, MoreStreamsThanTurnsAllFinish) {
  Start();
  const FmaCase<float> data(4 * kMiB + 1, 1);
  const auto crowd = Crowd();
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      const Client client = Connect();
      // Only the daemon's word that a stream queued makes a client open fewer than 8.
      EXPECT_TRUE(Eventually([&] {
        Report report;
        EXPECT_OK(RunMainJob(client, data, {.report = &report}));
        return report.stripes < 8;
      }));
    });
  }
}

TEST_P(FaultTest, ASumHasTheSameBitsHoweverManyStreamsRun) {
  Start();
  std::vector<double> x(2 * kMiB + 1);
  std::mt19937_64 random(x.size());
  for (double& value : x)
    value = std::ldexp(static_cast<int32_t>(random()), static_cast<int>(random() % 40));
  Report report;
  const auto sum = [&](const Client& client) {
    return client.Reduce("sum(x)", {{"x", x}}, {.report = &report}).value().AsDouble();
  };
  const double first = sum(*client_);
  EXPECT_EQ(report.stripes, 8);
  for (const int connections : {1, 3, 16}) EXPECT_EQ(sum(Connect(connections)), first);
  const auto crowd = Crowd();
  EXPECT_TRUE(Eventually([&] {
    EXPECT_EQ(sum(*client_), first);
    return report.stripes < 8;
  }));
}

TEST_P(FaultTest, AClientThatHadToQueueOpensFewerStreamsUntilItNeedNot) {
  Start();
  const std::vector<uint8_t> bytes = RandomBytes(16 * kMiB, 1);
  const Buffer buffer = client_->CreateBuffer({Dtype::kUint8, {bytes.size()}}).value();
  const auto stripes = [&] {
    Report report;
    EXPECT_OK(client_->UploadInto(bytes, buffer, {.report = &report}));
    return report.stripes;
  };
  EXPECT_EQ(stripes(), 8);
  std::vector<std::jthread> crowd = Crowd();
  EXPECT_TRUE(Eventually([&] { return stripes() < 8; }));
  crowd.clear();
  EXPECT_TRUE(Eventually([&] { return stripes() == 8; }));
}

TEST_P(FaultTest, ACancelledUploadHasStoppedWritingWhenItReturns) {
  Start({.pinned_pool_bytes = 64 * kKiB});
  const std::vector<uint8_t> bytes = RandomBytes(24 * kMiB, 1);
  const Buffer buffer = client_->CreateBuffer({Dtype::kUint8, {bytes.size()}}).value();
  std::stop_source source;
  const auto stop_early = [&](uint64_t done, uint64_t) {
    if (done >= 4 * kMiB) source.request_stop();
  };
  EXPECT_TRUE(Fails(
      Connect(1).UploadInto(bytes, buffer, {.stop = source.get_token(), .progress = stop_early}),
      StatusCode::kCancelled));
  EXPECT_EQ(engine_->pool().slots_in_use(), 0);
}

TEST_P(FaultTest, ADeadlineEndsAWaitForTheSlots) {
  Start({.pinned_pool_bytes = 64 * kKiB});
  std::vector<server::Slot> slots;
  while (auto slot = engine_->pool().TryAcquire()) slots.push_back(*std::move(slot));
  for (const size_t count : {10, 1'000'000}) {
    std::vector<float> x(count);
    EXPECT_TRUE(Fails(client_->FusedMultiplyAdd(x, x, x, x, {absl::Now() + absl::Milliseconds(50)}),
                      StatusCode::kDeadlineExceeded));
    EXPECT_TRUE(Eventually([&] { return server_->open_calls() == 0; }));
  }
}

TEST_P(FaultTest, EachDeviceCallCanFail) {
  Start();
  const FmaCase<float> data(140'000, 1);
  int calls = 0;
  for (bool failed = true; failed; ++calls) {
    faults_.FailAfter(calls);
    const absl::Status status = RunMainJob(*client_, data);
    failed = faults_.Disarm();
    ASSERT_TRUE(failed ? Fails(status, StatusCode::kInternal, "injected")
                       : Fails(status, StatusCode::kOk));
    ASSERT_TRUE(EverythingIsBack());
  }
  EXPECT_GT(calls, 50);
}

TEST_P(FaultTest, ALostDeviceStopsTheDaemon) {
  Start();
  EXPECT_EQ(Health(), HealthCheckResponse::SERVING);
  faults_.FailAfter(0, /*fatal=*/true);
  EXPECT_TRUE(Fails(RunMainJob(*client_, FmaCase<float>(10, 1)), StatusCode::kUnavailable, "loss"));
  EXPECT_TRUE(Fails(client_->ListBuffers(), StatusCode::kUnavailable, "loss"));
  EXPECT_TRUE(Fails(server::Supervise(*server_, engine_->device(), absl::Seconds(1)),
                    StatusCode::kUnavailable));
  EXPECT_EQ(Health(), HealthCheckResponse::NOT_SERVING);
}

ON_BACKENDS_AND_CARRIERS(FaultTest);

}  // namespace
}  // namespace gpuferry
