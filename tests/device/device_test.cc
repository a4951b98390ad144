#include <algorithm>

#include "tests/support/backend.h"
#include "tests/support/data.h"

namespace gpuferry::server {
namespace {

class DeviceTest : public BackendTest {
 protected:
  // The operands start `offset` elements into their memory. The rest of it must stay untouched.
  template <typename T>
  void CheckFma(size_t count, size_t offset, bool in_place) {
    const FmaCase<T> data(count, count);
    const size_t stride = (offset + count + 8) / 4 * 4;
    std::vector<T> host(4 * stride, T{7});
    std::ranges::copy(data.a, &host[offset]);
    std::ranges::copy(data.b, &host[stride + offset]);
    std::ranges::copy(data.c, &host[2 * stride + offset]);
    const std::span bytes = std::as_writable_bytes(std::span(host));

    const auto memory = device_->AllocateDevice(bytes.size()).value();
    const auto at = [&](size_t part) {
      return memory->data() + (part * stride + offset) * sizeof(T);
    };
    const auto stream = device_->CreateStream().value();
    const auto kernel = device_->GetKernel(FmaKernel{DtypeOf<T>()}).value();
    const size_t out = in_place ? 0 : 3;
    ASSERT_OK(stream->Copy(memory->data(), bytes.data(), bytes.size()));
    ASSERT_OK(stream->Launch(*kernel, {{at(0), at(1), at(2)}, at(out), count}));
    ASSERT_OK(stream->Copy(bytes.data(), memory->data(), bytes.size()));
    ASSERT_OK(stream->BlockUntilDone());
    const std::span<T> part = std::span(host).subspan(out * stride, stride);
    EXPECT_TRUE(data.IsResult(part.subspan(offset, count)));
    EXPECT_EQ(std::ranges::count(part.first(offset), T{7}), offset);
    EXPECT_EQ(std::ranges::count(part.subspan(offset + count), T{7}), stride - offset - count);
  }
};

TEST_P(DeviceTest, FmaIsExactAroundEveryVectorAndBlockBoundary) {
  for (const size_t count : Around({2, 4, 8, 16, 32, 256, 512, 1024, 2048, 65536})) {
    for (const size_t offset : {0, 1, 2}) {
      for (const bool in_place : {false, true}) {
        CheckFma<float>(count, offset, in_place);
        CheckFma<double>(count, offset, in_place);
      }
    }
  }
}

// Otherwise the tests above could not tell a wrong kernel from a right one.
TEST(TestData, CatchesDoubleRoundingAndFlushedDenormals) {
  const FmaCase<float> data(1000, 1);
  std::vector<float> twice;
  std::vector<float> flushed;
  for (size_t i = 0; i < 1000; ++i) {
    const volatile float product = data.a[i] * data.b[i];
    twice.push_back(product + data.c[i]);
    const float exact = std::fma(data.a[i], data.b[i], data.c[i]);
    flushed.push_back(std::fpclassify(exact) == FP_SUBNORMAL ? 0 : exact);
  }
  EXPECT_FALSE(data.IsResult(twice));
  EXPECT_FALSE(data.IsResult(flushed));
}

TEST_P(DeviceTest, RecycledMemoryReadsAsZero) {
  const auto stream = device_->CreateStream().value();
  const auto pinned = device_->AllocatePinned(kMiB).value();
  for (int round = 0; round < 3; ++round) {
    const auto memory = device_->AllocateDevice(kMiB).value();
    ASSERT_OK(stream->Copy(pinned->data(), memory->data(), kMiB));
    ASSERT_OK(stream->BlockUntilDone());
    EXPECT_EQ(std::ranges::count(pinned->bytes(), std::byte{0}), kMiB);
    std::ranges::fill(pinned->bytes(), std::byte{0xab});
    ASSERT_OK(stream->Copy(memory->data(), pinned->data(), kMiB));
    ASSERT_OK(stream->BlockUntilDone());
  }
}

TEST_P(DeviceTest, EmptyWorkSucceeds) {
  const auto memory = device_->AllocateDevice(0).value();
  const auto pinned = device_->AllocatePinned(0).value();
  const auto stream = device_->CreateStream().value();
  const auto kernel = device_->GetKernel(FmaKernel{Dtype::kFloat32}).value();
  std::byte* data = memory->data();
  EXPECT_OK(stream->Copy(data, pinned->data(), 0));
  EXPECT_OK(stream->Launch(*kernel, {{data, data, data}, data, 0}));
  EXPECT_OK(stream->BlockUntilDone());
}

TEST_P(DeviceTest, AnEventOrdersTwoStreams) {
  constexpr uint64_t kSize = 32 * kMiB;
  const auto from = device_->AllocatePinned(kSize).value();
  const auto to = device_->AllocatePinned(1).value();
  const auto memory = device_->AllocateDevice(kSize).value();
  const auto first = device_->CreateStream().value();
  const auto second = device_->CreateStream().value();
  const auto start = device_->CreateEvent().value();
  const auto copied = device_->CreateEvent().value();
  from->bytes().back() = std::byte{42};
  ASSERT_OK(first->Record(*start));
  ASSERT_OK(first->Copy(memory->data(), from->data(), kSize));
  ASSERT_OK(first->Record(*copied));
  ASSERT_OK(second->WaitFor(*copied));
  ASSERT_OK(second->Copy(to->data(), memory->data() + kSize - 1, 1));
  ASSERT_OK(second->BlockUntilDone());
  EXPECT_EQ(*to->data(), std::byte{42});
  EXPECT_TRUE(copied->IsReached().value());
  EXPECT_GT(copied->Since(*start).value(), absl::ZeroDuration());
}

TEST_P(DeviceTest, WorksAfterRunningOutOfMemory) {
  EXPECT_TRUE(
      Fails(device_->AllocateDevice(uint64_t{1} << 60), absl::StatusCode::kResourceExhausted));
  EXPECT_OK(device_->health());
  CheckFma<float>(100, 0, false);
}

ON_BACKENDS(DeviceTest, "cpu", "cuda");

}  // namespace
}  // namespace gpuferry::server
