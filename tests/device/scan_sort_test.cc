#include <complex>
#include <random>

#include "tests/device/primitive_test.h"

namespace gpuferry::server {
namespace {

using enum Dtype;

class ScanSortTest : public PrimitiveTest {
 protected:
  static RoutineOperand Operand(const Array& array, const Extents& shape) {
    return {array.dtype, array.data, Layout::Dense(shape)};
  }

  // Every total is exact: the terms are 1 and -1, or the powers of i.
  void CheckScan(const Extents& shape, Dtype dtype, Combine combine, int restart_one_in) {
    SCOPED_TRACE(absl::StrCat(NameOf(dtype), Format(shape), " ", restart_one_in));
    const int64_t count = CountOf(shape);
    const Values powers = Random(count, 0, 3);
    Values restarts(count);
    if (restart_one_in > 0) restarts = Random(count, 1, restart_one_in);
    for (double& restart : restarts) restart = restart == 1 ? 1 : 0;

    constexpr std::array<std::complex<double>, 4> kPowers = {{{1, 0}, {-1, 0}, {0, 1}, {0, -1}}};
    std::vector<std::complex<double>> totals(shape[2]);
    Values values;
    Values expected;
    for (int64_t i = 0; i < count; ++i) {
      const std::complex term = kPowers[static_cast<int>(powers[i]) % (IsComplex(dtype) ? 4 : 2)];
      std::complex<double>& total = totals[i % shape[2]];
      const bool starts = i / shape[2] % shape[1] == 0 || restarts[i] != 0;
      total = starts ? term : combine == Combine::kSum ? total + term : total * term;
      values.push_back(term.real());
      expected.push_back(total.real());
      if (!IsComplex(dtype)) continue;
      values.push_back(term.imag());
      expected.push_back(total.imag());
    }

    const Routine routine = Scan{combine};
    const Array in = Upload(dtype, values, count % 2);
    const Array out = Upload(dtype, Values(values.size(), 99));
    RoutineCall call = {routine, {Operand(in, shape)}, {Operand(out, shape)}};
    if (restart_one_in > 0) call.inputs.push_back(Operand(Upload(kBool, restarts), shape));
    ASSERT_OK(stream_->Run(call, *this));
    EXPECT_TRUE(Holds(out, expected));
    EXPECT_TRUE(Holds(in, values));
    Release();
  }

  // The keys have only the bits of `mask`.
  template <typename Key>
  void CheckSort(int64_t rows, int64_t length, uint64_t mask) {
    const Extents shape = {rows, length};
    SCOPED_TRACE(absl::StrCat(Format(shape), " of ", sizeof(Key), " bytes, mask ", mask));
    std::mt19937_64 random(rows * length);
    std::vector<Key> keys(rows * length);
    for (Key& key : keys) key = random() % 16 == 0 ? ~Key{0} : static_cast<Key>(random() & mask);
    std::vector<int64_t> positions;
    std::vector<Key> sorted;
    for (int64_t start = 0; start < rows * length; start += length) {
      std::vector<std::pair<uint64_t, int64_t>> row(length);
      for (int64_t i = 0; i < length; ++i) row[i] = {keys[start + i], i};
      std::sort(row.begin(), row.end());
      for (const auto& [key, position] : row) {
        sorted.push_back(static_cast<Key>(key));
        positions.push_back(position);
      }
    }

    const Array in = UploadBytes(DtypeOf<Key>(), std::as_bytes(std::span(keys)), length % 2);
    for (const bool indices : {false, true}) {
      const std::span<const std::byte> expected =
          indices ? std::as_bytes(std::span(positions)) : std::as_bytes(std::span(sorted));
      const Array out = UploadBytes(indices ? kInt64 : in.dtype, Bytes(expected.size()));
      const Routine routine = Sort{indices};
      ASSERT_OK(
          stream_->Run(RoutineCall{routine, {Operand(in, shape)}, {Operand(out, shape)}}, *this));
      EXPECT_TRUE(std::ranges::equal(DownloadBytes(out), expected)) << indices;
    }
    EXPECT_TRUE(std::ranges::equal(DownloadBytes(in), std::as_bytes(std::span(keys))));
    Release();
  }
};

TEST_P(ScanSortTest, ScansAlongAnyAxisWithAndWithoutRestarts) {
  for (const Extents& shape : std::vector<Extents>{{1, 1, 1},
                                                   {1, 31, 1},
                                                   {1, 32, 1},
                                                   {3, 33, 1},
                                                   {1, 4097, 1},
                                                   {1000, 3, 1},
                                                   {3, 70001, 1},
                                                   {1, 20001, 3},
                                                   {3, 1000, 33},
                                                   {2, 3, 2500},
                                                   {7, 1, 64}}) {
    for (const int restart_one_in : {0, 5, 3000}) {
      CheckScan(shape, restart_one_in == 5 ? kFloat32 : kInt64, Combine::kSum, restart_one_in);
    }
  }
  CheckScan({1, 2'200'001, 1}, kFloat64, Combine::kSum, 0);
}

TEST_P(ScanSortTest, ScansEveryDtype) {
  for (const Dtype dtype : {kInt64, kFloat32, kFloat64, kComplex64, kComplex128}) {
    for (const Combine combine : {Combine::kSum, Combine::kProduct}) {
      CheckScan({2, 9001, 1}, dtype, combine, 0);
      CheckScan({2, 300, 5}, dtype, combine, 50);
    }
  }
}

TEST_P(ScanSortTest, AScanOfFloat32AccumulatesInDoublePrecision) {
  const Routine routine = Scan{Combine::kSum};
  const Extents shape = {1, 4, 1};
  const Array out = Upload(kFloat32, Values(4));
  const Array in = Upload(kFloat32, {0x1p24, 1, 1, -0x1p24});
  ASSERT_OK(stream_->Run(RoutineCall{routine, {Operand(in, shape)}, {Operand(out, shape)}}, *this));
  EXPECT_TRUE(Holds(out, {0x1p24, 0x1p24, 0x1p24 + 2, 2}));
}

TEST_P(ScanSortTest, SortsEachRowStably) {
  for (const auto& [rows, length] : std::vector<std::pair<int64_t, int64_t>>{{1, 1},
                                                                             {5, 1},
                                                                             {1, 2},
                                                                             {70001, 3},
                                                                             {100, 31},
                                                                             {100, 32},
                                                                             {100, 33},
                                                                             {1000, 64},
                                                                             {50, 65},
                                                                             {33, 1000},
                                                                             {3, 5000},
                                                                             {1, 70001},
                                                                             {2, 140001}}) {
    for (const uint64_t mask : {~uint64_t{0}, uint64_t{0x8000'0001'8001'0001}}) {
      CheckSort<uint32_t>(rows, length, mask);
      CheckSort<uint64_t>(rows, length, mask);
    }
  }
}

ON_BACKENDS(ScanSortTest, "cpu", "cuda");

}  // namespace
}  // namespace gpuferry::server
