#include <thread>

#include "absl/time/clock.h"

#include "gpuferry/wire/address.h"
#include "tests/support/data.h"
#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

constexpr std::array kKinds = {MemoryKind::kDevice, MemoryKind::kHost, MemoryKind::kShared};

class SharedMemoryTest : public ServiceTest {
 protected:
  SharedMemoryTest() { transport_ = Transport::kAuto; }

  template <typename T>
  Buffer Shared(uint64_t count) const {
    return client_->CreateBuffer({DtypeOf<T>(), {count}}, MemoryKind::kShared).value();
  }
  uint64_t HostBytes() const { return engine_->allocator().host_budget().used(); }

  Report report_;
  const CallOptions reported_ = {.report = &report_};
};

TEST_P(SharedMemoryTest, AnyKindIsAnOperandOrAResult) {
  Start();
  for (const size_t count : {0, 1001, 300'001}) {
    const FmaCase<float> data(count, 1);
    for (int mix = 0; mix < 27; ++mix) {
      const Buffer a = client_->Upload(data.a, kKinds[mix % 3]).value();
      const Buffer b = client_->Upload(data.b, kKinds[mix / 3 % 3]).value();
      const Buffer out = client_->CreateBuffer(a.info().spec, kKinds[mix / 9]).value();
      EXPECT_EQ(client_->GetBuffer(a.id())->kind, kKinds[mix % 3]);
      const Buffer c = client_->Upload(data.c).value();
      ASSERT_OK(client_->FusedMultiplyAdd(a, b, mix % 2 ? Input(data.c) : c, out));
      EXPECT_TRUE(data.IsResult(Fetch<float>(out))) << "mix " << mix;
    }
  }
}

TEST_P(SharedMemoryTest, CopiesGoBetweenAnyTwoKinds) {
  Start();
  const std::vector<uint8_t> bytes = RandomBytes(64 * kMiB + 5, 1);  // just over one step
  for (const MemoryKind from : kKinds) {
    const Buffer source = client_->Upload(bytes, from).value();
    for (const MemoryKind to : kKinds) {
      const Buffer target = client_->CreateBuffer(source.info().spec, to).value();
      ASSERT_OK(client_->Copy(source, target, reported_));
      EXPECT_EQ(report_.transport == "shared",
                from == MemoryKind::kShared || to == MemoryKind::kShared);
      EXPECT_TRUE(Fetch<uint8_t>(target) == bytes) << NameOf(from) << " to " << NameOf(to);
    }
    EXPECT_TRUE(Fails(client_->Copy(source, Shared<float>(1)), StatusCode::kInvalidArgument));
  }
}

TEST_P(SharedMemoryTest, ViewsMoveWithNoCpuCopy) {
  Start();
  for (const size_t count : {1, 5, 100'003}) {
    const FmaCase<double> data(count, 2);
    const Buffer arena = Shared<double>(4 * count + 2);
    EXPECT_THAT(arena.values<double>(), testing::Each(0.0));
    EXPECT_TRUE(arena.values<float>().empty());
    const auto view = [&](size_t i) {
      return arena.values<double>().subspan(1 + i * count, count);
    };
    std::ranges::copy(data.a, view(0).begin());
    std::ranges::copy(data.b, view(1).begin());
    std::ranges::copy(data.c, view(2).begin());
    EXPECT_EQ(client_->KindOf(std::as_bytes(view(1))), MemoryKind::kShared);
    EXPECT_EQ(client_->KindOf(std::as_bytes(std::span(data.a))), std::nullopt);

    ASSERT_OK(client_->FusedMultiplyAdd(view(0), view(1), view(2), view(3), reported_));
    EXPECT_TRUE(data.IsResult(view(3)));
    EXPECT_EQ(report_.transport, "shared");
    const Buffer kept = client_->Upload(view(3), reported_).value();
    EXPECT_EQ(report_.transport, "shared");
    ASSERT_OK(client_->Download(kept, view(0), reported_));
    EXPECT_TRUE(data.IsResult(view(0)));
    EXPECT_EQ(report_.timing.staging, absl::ZeroDuration());
    EXPECT_EQ(arena.values<double>().front(), 0);
    EXPECT_EQ(arena.values<double>().back(), 0);
  }
}

TEST_P(SharedMemoryTest, TheRingIsExactAroundEveryBoundary) {
  transport_ = Transport::kShared;
  Start();
  for (const size_t count : Around({1, 256, 64 * kKiB, 512 * kKiB, 3 * kMiB})) {
    const FmaCase<float> data(count, count);
    std::vector<float> out = data.c;
    ASSERT_OK(client_->FusedMultiplyAdd(data.a, data.b, out, out, reported_));
    EXPECT_TRUE(data.IsResult(out));
    EXPECT_EQ(report_.transport, count > 0 ? "ring" : "grpc");
  }
  for (const size_t size : Around({1, kMiB, 8 * kMiB, 40 * kMiB})) {
    const std::vector<uint8_t> bytes = RandomBytes(size, size);
    EXPECT_TRUE(Fetch<uint8_t>(client_->Upload(bytes).value()) == bytes) << size;
  }
}

TEST_P(SharedMemoryTest, ThreadsShareOneRingAndSurviveCancellation) {
  Start();
  std::vector<std::jthread> threads(8);
  for (int seed = 0; seed < 8; ++seed) {
    threads[seed] = std::jthread([&, seed] {
      const FmaCase<float> data(500'000 + seed, seed);
      for (int round = 0; round < 4; ++round) {
        std::vector<float> out(data.a.size());
        std::stop_source source;
        const auto stop = [&](uint64_t, uint64_t) { source.request_stop(); };
        const absl::Status status = client_->FusedMultiplyAdd(
            data.a, data.b, data.c, out, {.stop = source.get_token(), .progress = stop});
        EXPECT_TRUE(status.ok() || absl::IsCancelled(status)) << status;
        EXPECT_OK(client_->FusedMultiplyAdd(data.a, data.b, data.c, out));
        EXPECT_TRUE(data.IsResult(out));
      }
    });
  }
  threads.clear();
  // The slots of cancelled calls are freed in the background.
  EXPECT_TRUE(Eventually([&] { return HostBytes() <= 16 * (8 * kMiB); }));
}

TEST_P(SharedMemoryTest, ADrainLetsARingTransferFinishButStartsNoOther) {
  Start();
  const std::vector<uint8_t> bytes = RandomBytes(160 * kMiB, 1);
  std::vector<uint8_t> back(bytes.size());
  const BufferInfo buffer = client_->Upload(bytes).value().Release();
  const auto drain = [&](uint64_t done, uint64_t total) {
    if (done >= total / 2) server_->StartDraining();
    EXPECT_FALSE(server_->IsQuiet());
  };
  EXPECT_OK(client_->Download(buffer, back, {.progress = drain}));
  EXPECT_TRUE(back == bytes);
  EXPECT_TRUE(Fails(client_->Download(buffer, back), StatusCode::kUnavailable));
  EXPECT_OK(engine_->buffers().Free(engine_->accounts()[""], buffer.id));
}

TEST_P(SharedMemoryTest, TheLimitHoldsAndAutoSaysWhyItFellBack) {
  Start({.pinned_pool_bytes = 16 * kMiB, .host_memory_limit_bytes = 9 * kMiB});
  const std::vector<uint8_t> bytes = RandomBytes(20 * kMiB, 1);
  {
    const Buffer taken = Shared<uint8_t>(2 * kMiB);
    EXPECT_TRUE(Fails(client_->CreateBuffer({Dtype::kUint8, {8 * kMiB}}, MemoryKind::kHost),
                      StatusCode::kResourceExhausted, "--host-memory-limit"));
    EXPECT_TRUE(Fetch<uint8_t>(client_->Upload(bytes, reported_).value()) == bytes);
    EXPECT_EQ(report_.transport, "grpc");
    EXPECT_THAT(report_.fallback_reason, testing::HasSubstr("--host-memory-limit"));
    transport_ = Transport::kShared;
    EXPECT_TRUE(Fails(Connect().Upload(bytes), StatusCode::kResourceExhausted));
  }
  EXPECT_TRUE(Fetch<uint8_t>(client_->Upload(bytes, reported_).value()) == bytes);
  EXPECT_EQ(report_.transport, "ring");  // with room for one slot only
}

TEST_P(SharedMemoryTest, AnIdleRingGivesWayToABuffer) {
  Start({.pinned_pool_bytes = 16 * kMiB, .host_memory_limit_bytes = 20 * kMiB});
  const std::vector<uint8_t> bytes = RandomBytes(20 * kMiB, 1);
  for (const MemoryKind kind : {MemoryKind::kShared, MemoryKind::kHost}) {
    ASSERT_OK(client_->Upload(bytes, reported_));
    EXPECT_EQ(report_.transport, "ring");
    EXPECT_OK(client_->CreateBuffer({Dtype::kUint8, {15 * kMiB}}, kind));
  }
}

TEST_P(SharedMemoryTest, AutoSaysWhyWhenTheDaemonCannotPin) {
  Start();
  const std::vector<uint8_t> bytes = RandomBytes(kMiB, 1);
  const Buffer buffer = client_->CreateBuffer(Input(bytes).spec).value();
  faults_.refuse_pinning = true;
  ASSERT_OK(client_->UploadInto(bytes, buffer, reported_));
  EXPECT_EQ(report_.transport, "grpc");
  EXPECT_THAT(report_.fallback_reason, testing::HasSubstr("injected"));
  EXPECT_TRUE(Fetch<uint8_t>(buffer) == bytes);
}

TEST_P(SharedMemoryTest, APendingBufferEndsWithTheLocalSession) {
  Start();
  const std::vector<uint8_t> bytes(4 * kMiB);
  const BufferInfo whole = client_->Upload(bytes).value().Release();
  client_->CreatePendingBuffer(whole.spec).value().Release();
  client_ = Connect();
  EXPECT_TRUE(Eventually([&] { return engine_->buffers().count() == 1; }));
  EXPECT_OK(client_->FreeBuffer(whole.id));
}

TEST_P(SharedMemoryTest, OnlyItsOwnerFreesABufferAndItNeverExpires) {
  Start({.pinned_pool_bytes = kMiB, .buffer_ttl = absl::Milliseconds(20)});
  const Buffer mine = Shared<int>(4);
  mine.values<int>()[0] = 1;
  const Client other = Connect();
  ASSERT_OK(other.CheckSharedMemory());
  EXPECT_TRUE(Fails(other.FreeBuffer(mine.id()), StatusCode::kPermissionDenied));
  EXPECT_TRUE(other.ListBuffers()->empty());
  absl::SleepFor(absl::Milliseconds(100));
  EXPECT_OK(client_->FreeBuffer(mine.id()));
  EXPECT_EQ(client_->KindOf(mine.bytes()), std::nullopt);
  EXPECT_THAT(mine.values<int>(), testing::Each(0));  // still mapped, but its pages are gone
}

TEST_P(SharedMemoryTest, AFreeDuringACallWaitsForIt) {
  Start();
  const Buffer x = client_->Upload(std::array{2.0F, 3.0F}, MemoryKind::kShared).value();
  const uint64_t jobs = engine_->jobs().started();
  std::array<float, 2> out{};
  faults_.Hold(true);
  std::jthread call([&] { EXPECT_OK(client_->FusedMultiplyAdd(x, x, x, out)); });
  EXPECT_TRUE(Eventually(
      [&] { return engine_->jobs().started() > jobs && engine_->pool().slots_in_use() > 0; }));
  const uint64_t held = HostBytes();
  EXPECT_OK(client_->FreeBuffer(x.id()));
  EXPECT_EQ(HostBytes(), held);
  faults_.Hold(false);
  call.join();
  EXPECT_THAT(out, testing::ElementsAre(6, 12));
  EXPECT_EQ(HostBytes(), held - 4 * kKiB);
}

TEST_P(SharedMemoryTest, EachDeviceCallCanFail) {
  Start();
  const FmaCase<float> data(50'000, 1);
  const auto job = [&]() -> absl::Status {
    const Client client = Connect();
    GF_ASSIGN_OR_RETURN(const Buffer a, client.Upload(data.a, MemoryKind::kShared));
    std::vector<float> out(data.a.size());
    GF_RETURN_IF_ERROR(client.FusedMultiplyAdd(a, data.b, data.c, out));
    EXPECT_TRUE(data.IsResult(out));
    return absl::OkStatus();
  };
  int calls = 0;
  for (bool failed = true; failed; ++calls) {
    faults_.FailAfter(calls);
    const absl::Status status = job();
    failed = faults_.Disarm();
    ASSERT_TRUE(failed ? Fails(status, StatusCode::kInternal, "injected")
                       : Fails(status, StatusCode::kOk));
    ASSERT_TRUE(EverythingIsBack());
  }
  EXPECT_GT(calls, 10);
}

TEST_P(SharedMemoryTest, MemoryOutlivesTheDaemonAndTheClientFindsTheNextOne) {
  Start();
  const Buffer old = client_->Upload(std::vector(100'000, 2.0F), MemoryKind::kShared).value();
  const Address address = server_->addresses()[0];
  server_.reset();
  server_ = server::Server::Start(*engine_, {.listen = {address}}).value();
  EXPECT_TRUE(Eventually([&] { return HostBytes() == 0; }));
  ASSERT_TRUE(Eventually([&] { return client_->CheckSharedMemory().ok(); }));
  const std::span x = old.values<float>().first(10'000);
  ASSERT_OK(client_->FusedMultiplyAdd(x, x, x, x, reported_));
  EXPECT_EQ(report_.transport, "ring");
  EXPECT_EQ(x[0], 6);
}

ON_BACKENDS_AND_CARRIERS(SharedMemoryTest);

}  // namespace
}  // namespace gpuferry
