#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "server/expr/interpreter.h"
#include "tests/support/backend.h"

namespace gpuferry::server {

// Runs primitives on arrays that lie between guard bytes.
class PrimitiveTest : public BackendTest, public Workbench {
 protected:
  using Bytes = std::vector<std::byte>;
  using Values = std::vector<double>;  // two for each complex number

  struct Array {
    Dtype dtype;
    std::byte* data;
    size_t bytes;
  };

  void SetUp() override {
    BackendTest::SetUp();
    if (device_) stream_ = device_->CreateStream().value();
  }
  void TearDown() override {
    if (stream_) Release();
  }

  // It is aligned to 256 bytes, and then moved by `skip` elements.
  Array UploadBytes(Dtype dtype, std::span<const std::byte> bytes, size_t skip = 0) {
    const size_t before = kGuardBytes + skip * SizeOf(dtype);
    Bytes guarded(before + bytes.size() + kGuardBytes, kGuard);
    std::ranges::copy(bytes, &guarded[before]);
    std::byte* start = Allocate(guarded.size());
    CopyNow(start, guarded.data(), guarded.size());
    return {dtype, start + before, bytes.size()};
  }

  Bytes DownloadBytes(const Array& array) {
    Bytes guarded(array.bytes + 2 * kGuardBytes);
    CopyNow(guarded.data(), array.data - kGuardBytes, guarded.size());
    EXPECT_EQ(std::ranges::count(std::span(guarded).first(kGuardBytes), kGuard), kGuardBytes);
    EXPECT_EQ(std::ranges::count(std::span(guarded).last(kGuardBytes), kGuard), kGuardBytes);
    return {guarded.begin() + kGuardBytes, guarded.end() - kGuardBytes};
  }

  Array Upload(Dtype dtype, const Values& values, size_t skip = 0) {
    const Dtype part = PartType(dtype);
    Values registers(values.size());
    Bytes bytes(values.size() * SizeOf(part));
    FindBlockFunction(CastTo(part), Dtype::kFloat64)({std::as_bytes(std::span(values)).data()},
                                                     BytesOf(registers), values.size());
    StoreBlock(part, BytesOf(registers), bytes.data(), values.size());
    return UploadBytes(dtype, bytes, skip);
  }

  Values Download(const Array& array) {
    const Dtype part = PartType(array.dtype);
    Values registers(array.bytes / SizeOf(part));
    Values values(registers.size());
    LoadBlock(part, DownloadBytes(array).data(), BytesOf(registers), values.size());
    FindBlockFunction(Op::kToFloat64, RegisterType(part))({BytesOf(registers)}, BytesOf(values),
                                                          values.size());
    return values;
  }

  // NaN equals NaN.
  testing::AssertionResult Holds(const Array& array, const Values& expected) {
    const Values actual = Download(array);
    if (actual.size() != expected.size()) return testing::AssertionFailure() << "another size";
    for (size_t i = 0; i < actual.size(); ++i) {
      if (actual[i] != expected[i] && !(std::isnan(actual[i]) && std::isnan(expected[i]))) {
        return testing::AssertionFailure()
               << "element " << i << " is " << actual[i] << ", not " << expected[i];
      }
    }
    return testing::AssertionSuccess();
  }

  // Frees all arrays.
  void Release() {
    EXPECT_OK(stream_->BlockUntilDone());
    memory_.clear();
  }

  // Whole numbers in [least, most].
  Values Random(int64_t count, int least, int most) {
    Values values(count);
    for (double& value : values) {
      seed_ = seed_ * 6364136223846793005 + 1442695040888963407;
      value = least + static_cast<double>(((seed_ >> 32) * (most - least + 1)) >> 32);
    }
    return values;
  }

  absl::StatusOr<std::byte*> Scratch(uint64_t size) override { return Allocate(size); }
  absl::Status Yield() override {
    return --yields_left_ < 0 ? absl::CancelledError("enough") : stream_->BlockUntilDone();
  }

  std::unique_ptr<Stream> stream_;
  int64_t yields_left_ = INT64_MAX;

 private:
  static constexpr int64_t kGuardBytes = 256;
  static constexpr std::byte kGuard{0xa7};

  static std::byte* BytesOf(Values& values) { return reinterpret_cast<std::byte*>(values.data()); }

  std::byte* Allocate(uint64_t size) {
    return memory_.emplace_back(device_->AllocateUncleared(size).value())->data();
  }

  void CopyNow(std::byte* to, const std::byte* from, uint64_t size) {
    EXPECT_OK(stream_->Copy(to, from, size));
    EXPECT_OK(stream_->BlockUntilDone());
  }

  std::vector<std::unique_ptr<Memory>> memory_;
  uint64_t seed_ = 1;
};

}  // namespace gpuferry::server
