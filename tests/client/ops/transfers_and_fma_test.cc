#include <numeric>

#include "absl/time/clock.h"

#include "gpuferry/wire/address.h"
#include "tests/support/data.h"
#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

class ClientTest : public ServiceTest {
 protected:
  template <typename T>
  void CheckBoundaries() {
    // Where the client changes from one call to chunks, and from one stripe to two and three.
    constexpr size_t kChunk = 512 * kKiB / sizeof(T);
    for (const size_t count : Around({1, 4, kChunk, 2 * kChunk, 8 * kChunk, 12 * kChunk})) {
      const FmaCase<T> data(count, count);
      std::vector<T> out(count);
      ASSERT_OK(client_->FusedMultiplyAdd(data.a, data.b, data.c, out));
      EXPECT_TRUE(data.IsResult(out));
    }
  }
};

TEST_P(ClientTest, FmaIsExactAroundEveryChunkAndStripeBoundary) {
  Start();
  CheckBoundaries<float>();
  CheckBoundaries<double>();
}

TEST_P(ClientTest, FmaTakesAnyMixOfMemoryAndBuffers) {
  Start();
  for (const size_t count : {0, 1000, 1'100'003}) {
    const FmaCase<float> data(count, 1);
    const Buffer a = client_->Upload(data.a).value();
    const Buffer b = client_->Upload(data.b).value();
    const Buffer c = client_->Upload(data.c).value();
    for (int mix = 0; mix < 16; ++mix) {
      std::vector<float> out(count);
      const Buffer result = client_->CreateBuffer(a.info().spec).value();
      ASSERT_OK(client_->FusedMultiplyAdd(mix & 1 ? Input(a) : data.a, mix & 2 ? Input(b) : data.b,
                                          mix & 4 ? Input(c) : data.c,
                                          mix & 8 ? Output(result) : out));
      EXPECT_TRUE(data.IsResult(mix & 8 ? Fetch<float>(result) : out)) << "mix " << mix;
    }
  }
}

TEST_P(ClientTest, FmaWorksInPlace) {
  Start();
  for (const size_t count : {7, 1'500'000}) {
    const FmaCase<double> data(count, 2);
    std::vector<double> host = data.b;
    ASSERT_OK(client_->FusedMultiplyAdd(data.a, host, data.c, host));
    EXPECT_TRUE(data.IsResult(host));
    const Buffer c = client_->Upload(data.c).value();
    ASSERT_OK(client_->FusedMultiplyAdd(data.a, data.b, c, c));
    EXPECT_TRUE(data.IsResult(Fetch<double>(c)));
  }
}

TEST_P(ClientTest, BytesRoundTripAroundEveryBoundary) {
  Start();
  for (const size_t size : Around({1, 8 * kKiB, kMiB, 2 * kMiB, 4 * kMiB, 6 * kMiB, 17 * kMiB})) {
    const std::vector<uint8_t> bytes = RandomBytes(size, size);
    EXPECT_TRUE(Fetch<uint8_t>(client_->Upload(bytes).value()) == bytes) << size;
  }
}

TEST_P(ClientTest, EveryDtypeAndShapeRoundTrips) {
  Start();
  for (const DtypeTraits& traits : AllDtypes()) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0, 2}, Shape{2, 3, 5}}) {
      const ArraySpec spec = {traits.dtype, shape};
      const std::vector<uint8_t> bytes = RandomBytes(spec.SizeBytes().value(), 1);
      const Buffer buffer = client_->Upload({spec, std::as_bytes(std::span(bytes))}).value();
      EXPECT_EQ(client_->GetBuffer(buffer.id())->spec, spec);
      std::vector<uint8_t> back(bytes.size());
      ASSERT_OK(client_->Download(buffer, {spec, std::as_writable_bytes(std::span(back))}));
      EXPECT_EQ(back, bytes);
    }
  }
}

TEST_P(ClientTest, ARangeTouchesNothingElse) {
  Start();
  const Buffer buffer = client_->CreateBuffer({Dtype::kUint8, {8 * kMiB}}).value();
  const std::vector<uint8_t> part = RandomBytes(5 * kMiB + 3, 1);
  const auto bytes = std::as_bytes(std::span(part));
  ASSERT_OK(client_->UploadRange(bytes, buffer, 11));
  EXPECT_TRUE(Fails(client_->UploadRange(bytes, buffer, 3 * kMiB), StatusCode::kOutOfRange));
  std::vector<uint8_t> want(8 * kMiB);
  std::ranges::copy(part, &want[11]);
  EXPECT_TRUE(Fetch<uint8_t>(buffer) == want);
  std::vector<uint8_t> back(part.size());
  ASSERT_OK(client_->DownloadRange(buffer, 11, std::as_writable_bytes(std::span(back))));
  EXPECT_TRUE(back == part);
}

TEST_P(ClientTest, RefusesMismatchedArrays) {
  Start();
  constexpr auto kInvalid = StatusCode::kInvalidArgument;
  std::vector<float> four(4);
  std::vector<float> five(5);
  std::vector<double> doubles(4);
  std::vector<int> ints(4);
  EXPECT_TRUE(Fails(client_->FusedMultiplyAdd(four, five, four, four), kInvalid, "shapes differ"));
  EXPECT_TRUE(
      Fails(client_->FusedMultiplyAdd(four, four, four, doubles), kInvalid, "dtypes differ"));
  EXPECT_TRUE(Fails(client_->FusedMultiplyAdd(ints, ints, ints, ints), kInvalid, "not int32"));
  EXPECT_TRUE(Fails(client_->Upload({four, Shape{2, 3}}), kInvalid, "has 16 bytes"));
  EXPECT_TRUE(Fails(client_->Download(client_->Upload(four).value(), ints), kInvalid, "int32"));
}

TEST_P(ClientTest, ReportsProgressAndTiming) {
  Start();
  const FmaCase<float> data(2 * kMiB, 1);
  std::vector<float> out(data.a.size());
  std::vector<uint64_t> seen;
  Report report;
  const auto progress = [&](uint64_t done, uint64_t total) {
    EXPECT_EQ(total, 32 * kMiB);
    seen.push_back(done);
  };
  ASSERT_OK(client_->FusedMultiplyAdd(data.a, data.b, data.c, out,
                                      {.progress = progress, .report = &report}));
  EXPECT_TRUE(std::ranges::is_sorted(seen));
  EXPECT_EQ(seen.back(), 32 * kMiB);
  EXPECT_EQ(report.stripes, 4);
  const Timing& timing = report.timing;
  EXPECT_EQ(timing.backend, backend());
  EXPECT_THAT(
      (std::array{timing.total, timing.staging, timing.copy_in, timing.kernel, timing.copy_out}),
      testing::Each(testing::Gt(absl::ZeroDuration())));
}

TEST_P(ClientTest, AHeldBufferIsRenewedAndAReleasedOneExpires) {
  Start({.pinned_pool_bytes = kMiB, .buffer_ttl = absl::Seconds(1)});
  const Buffer held = Connect().Upload(std::array{1, 2, 3}).value();  // It outlives its client.
  absl::SleepFor(absl::Milliseconds(300));
  const BufferInfo released = client_->Upload(std::array{4}).value().Release();
  EXPECT_EQ(client_->ListBuffers()->size(), 2);
  EXPECT_TRUE(Eventually([&] { return !client_->GetBuffer(released.id).ok(); }));
  EXPECT_TRUE(Fails(client_->RenewBuffer(released.id), StatusCode::kNotFound, "expired"));
  EXPECT_THAT(Fetch<int>(held), testing::ElementsAre(1, 2, 3));
}

TEST_P(ClientTest, APendingBufferAppearsOnceItIsComplete) {
  Start();
  for (const size_t count : {0, 5, 1'500'000}) {
    const FmaCase<float> data(count, 1);
    const Buffer out = client_->CreatePendingBuffer(Input(data.a).spec).value();
    EXPECT_EQ(client_->ListBuffers()->empty(), count > 0);
    ASSERT_OK(client_->FusedMultiplyAdd(data.a, data.b, data.c, out));
    EXPECT_EQ(client_->ListBuffers()->size(), 1);
    EXPECT_TRUE(data.IsResult(Fetch<float>(out)));
  }
}

TEST_P(ClientTest, ADroppedBufferMakesRoomForTheNext) {
  Start({.pinned_pool_bytes = kMiB, .memory_limit_bytes = 3 * kMiB});
  const std::vector<uint8_t> bytes(2 * kMiB);
  for (int i = 0; i < 20; ++i) {
    ASSERT_OK(client_->CreateBuffer(Input(bytes).spec));
    ASSERT_OK(client_->Upload(bytes));
  }
}

TEST_P(ClientTest, FreesThatFailStayQueued) {
  Start();
  std::vector<Buffer> buffers(2500);  // for several batches
  for (Buffer& buffer : buffers) buffer = client_->CreateBuffer({Dtype::kUint8, {1}}).value();
  const Address address = server_->addresses()[0];
  server_.reset();
  EXPECT_TRUE(Fails(buffers[0].Free(), StatusCode::kUnavailable));
  buffers.clear();
  server_ = server::Server::Start(*engine_, {.listen = {address}}).value();
  EXPECT_TRUE(EverythingIsBack());
}

ON_BACKENDS_AND_CARRIERS(ClientTest);

using HugeTest = ServiceTest;

TEST_P(HugeTest, OverFourBillionElementsRoundTrip) {
  Start({});
  std::vector<uint8_t> bytes = RandomBytes((uint64_t{1} << 32) + 4099, 1);
  const Buffer buffer = client_->Upload(bytes).value();
  EXPECT_TRUE(Fetch<uint8_t>(buffer) == bytes);
}

TEST_P(HugeTest, ResidentFmaReachesPastFourBillionElements) {
  Start({});
  const uint64_t count = (uint64_t{1} << 32) + 1001;
  if (engine_->allocator().device_budget().limit() < 4 * count) GTEST_SKIP() << "this needs 17 GiB";
  const Buffer buffer = client_->CreateBuffer({Dtype::kFloat32, {count}}).value();
  FmaCase<float> data(5000, 1);
  data.b = data.c = data.a;
  // Across the first cut of resident work, and across element 2^32.
  const std::array offsets = {4 * (256 * kMiB - 2500), 4 * (count - 5000)};
  for (const uint64_t offset : offsets) {
    ASSERT_OK(client_->UploadRange(std::as_bytes(std::span(data.a)), buffer, offset));
  }
  ASSERT_OK(client_->FusedMultiplyAdd(buffer, buffer, buffer, buffer));
  for (const uint64_t offset : offsets) {
    std::vector<float> out(5000);
    ASSERT_OK(client_->DownloadRange(buffer, offset, std::as_writable_bytes(std::span(out))));
    EXPECT_TRUE(data.IsResult(out));
  }
}

ON_BACKENDS(HugeTest, "cuda_direct", "cuda_grpc");

}  // namespace
}  // namespace gpuferry
