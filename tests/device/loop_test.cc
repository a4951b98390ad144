#include <bit>
#include <complex>
#include <numeric>

#include "tests/device/primitive_test.h"

namespace gpuferry::server {
namespace {

using enum Dtype;
using enum Combine;

constexpr double kUnwritten = 99;

enum class Spacing { kDense, kMisaligned, kGaps, kReversed, kFirstRepeats, kLastRepeats };
constexpr std::array kSpacings = {Spacing::kDense,        Spacing::kMisaligned,
                                  Spacing::kGaps,         Spacing::kReversed,
                                  Spacing::kFirstRepeats, Spacing::kLastRepeats};

// A loop's axes.
struct Space {
  Extents extents;
  int reduced_axes = 0;
  bool along_rows = false;

  int kept_axes() const { return static_cast<int>(extents.size()) - reduced_axes; }
  int64_t points() const { return CountOf(extents); }
  int64_t results() const { return CountOf({extents.begin(), extents.begin() + kept_axes()}); }

  // An operand without memory, whose `size` is the memory that it needs.
  LoopOperand Lay(Spacing spacing, bool of_results = false) const {
    const int rank = static_cast<int>(extents.size());
    LoopOperand operand = {.strides = Extents(rank), .size = spacing == Spacing::kGaps ? 2 : 1};
    for (int nth = 0; nth < rank; ++nth) {
      const int axis = ((along_rows ? rank : kept_axes()) + rank - 1 - nth) % rank;
      if ((of_results && axis >= kept_axes()) || (spacing == Spacing::kFirstRepeats && axis == 0) ||
          (spacing == Spacing::kLastRepeats && axis == rank - 1)) {
        continue;
      }
      operand.strides[axis] = spacing == Spacing::kReversed ? -operand.size : operand.size;
      if (spacing == Spacing::kReversed) operand.offset += (extents[axis] - 1) * operand.size;
      operand.size = operand.size * extents[axis] + (spacing == Spacing::kGaps ? 1 : 0);
    }
    if (spacing == Spacing::kMisaligned) {
      ++operand.offset;
      ++operand.size;
    }
    return operand;
  }

  // Of each point, in C order.
  std::vector<int64_t> OffsetsOf(const LoopOperand& operand) const {
    std::vector<int64_t> offsets = {operand.offset};
    for (size_t axis = 0; axis < extents.size(); ++axis) {
      std::vector<int64_t> more;
      more.reserve(offsets.size() * extents[axis]);
      for (const int64_t offset : offsets) {
        for (int64_t i = 0; i < extents[axis]; ++i)
          more.push_back(offset + i * operand.strides[axis]);
      }
      offsets = std::move(more);
    }
    return offsets;
  }

  // For kIndex: counts in C order over the reduced axes.
  LoopOperand Counter() const {
    LoopOperand operand = {.strides = Layout::Dense(extents).strides};
    std::fill_n(operand.strides.begin(), kept_axes(), 0);
    return operand;
  }

  std::string Describe(Dtype dtype, Spacing spacing) const {
    return absl::StrCat(NameOf(dtype), Format(extents), " reducing ", reduced_axes,
                        along_rows ? " along rows" : "", ", spacing ", static_cast<int>(spacing));
  }
};

// The position of the first NaN, or else of the first extreme.
int64_t Winner(std::span<const double> terms, double sign) {
  int64_t best = 0;
  for (int64_t i = 0; i < std::ssize(terms) && !std::isnan(terms[best]); ++i) {
    if (std::isnan(terms[i]) || sign * terms[i] > sign * terms[best]) best = i;
  }
  return best;
}

double Reference(Combine combine, std::span<const double> terms) {
  if (combine == kSum) return std::accumulate(terms.begin(), terms.end(), 0.0);
  if (combine == kProduct)
    return std::accumulate(terms.begin(), terms.end(), 1.0, std::multiplies());
  const int64_t best = Winner(terms, combine == kMin || combine == kArgMin ? -1 : 1);
  return combine == kMin || combine == kMax ? terms[best] : static_cast<double>(best);
}

class LoopTest : public PrimitiveTest {
 protected:
  // Gives `operand` memory with these values.
  Array Fill(LoopOperand& operand, Dtype dtype, const Values& values) {
    const Array array = Upload(dtype, values);
    operand.data = array.data;
    return array;
  }

  absl::Status Run(const Loop& loop, const Space& space, std::vector<LoopOperand> operands,
                   std::span<const uint64_t> scalars = {}, uint32_t* flags = nullptr) {
    return stream_->Run(LoopCall{loop, space.extents, space.reduced_axes, space.along_rows,
                                 std::move(operands), scalars, flags},
                        *this);
  }

  // One loop stores its input, and reduces it in each of these ways.
  void CheckReductions(const Space& space, Dtype dtype, Spacing spacing,
                       const std::vector<Combine>& combines, const Values& values) {
    SCOPED_TRACE(space.Describe(dtype, spacing));
    std::vector<LoopOperand> operands = {space.Lay(spacing), space.Counter(),
                                         space.Lay(Spacing::kDense)};
    Fill(operands[0], dtype, values);
    std::vector<Array> arrays = {Fill(operands[2], dtype, Values(space.points(), kUnwritten))};
    std::vector<Values> expected = {Values(space.points())};
    Values terms;
    for (const int64_t offset : space.OffsetsOf(operands[0])) terms.push_back(values[offset]);
    for (size_t i = 0; const int64_t offset : space.OffsetsOf(operands[2])) {
      expected[0][offset] = terms[i++];
    }

    Loop loop = {{{Op::kInput, dtype, 0, {0}}, {Op::kIndex, kInt64, 0, {1}}},
                 {{LoopOutput::kStore, dtype, 2, 0}}};
    const int64_t length = space.points() / space.results();
    Space kept = space;
    kept.extents.resize(space.kept_axes());
    for (const Combine combine : combines) {
      const Dtype type = combine == kArgMin || combine == kArgMax ? kInt64 : dtype;
      loop.outputs.push_back(
          {LoopOutput::kReduce, type, static_cast<uint16_t>(operands.size()), 0, 1, combine});
      LoopOperand& out = operands.emplace_back(
          space.Lay(spacing == Spacing::kGaps ? spacing : Spacing::kDense, true));
      Values& results = expected.emplace_back(out.size, kUnwritten);
      arrays.push_back(Fill(out, type, results));
      for (int64_t i = 0; const int64_t offset : kept.OffsetsOf(out)) {
        results[offset] = Reference(combine, std::span(terms).subspan(length * i++, length));
      }
    }
    ASSERT_OK(Run(loop, space, operands));
    for (size_t i = 0; i < arrays.size(); ++i) EXPECT_TRUE(Holds(arrays[i], expected[i])) << i;
    Release();
  }

  // The numbers are few enough to tie, and all of their sums are exact.
  void CheckAllButProducts(const Space& space, Dtype dtype, Spacing spacing) {
    CheckReductions(space, dtype, spacing, {kSum, kMin, kMax, kArgMin, kArgMax},
                    Random(space.Lay(spacing).size, -100, 100));
  }
};

TEST_P(LoopTest, LoadsAndStoresFollowAnyStrides) {
  // int32 * scalar + float64, and the second operand's offsets.
  const Loop loop = {{{Op::kInput, kInt32, 0, {0}},
                      {Op::kToFloat64, kInt32, 1, {0}},
                      {Op::kScalar, kFloat64, 0, {1}},
                      {Op::kMultiply, kFloat64, 2, {1, 2}},
                      {Op::kInput, kFloat64, 0, {1}},
                      {Op::kAdd, kFloat64, 2, {3, 4}},
                      {Op::kIndex, kInt64, 0, {4}}},
                     {{LoopOutput::kStore, kFloat64, 2, 5}, {LoopOutput::kStore, kInt64, 3, 6}}};
  const std::array<uint64_t, 2> scalars = {0, std::bit_cast<uint64_t>(0.5)};
  for (const Extents& extents : std::vector<Extents>{{1},
                                                     {3},
                                                     {511},
                                                     {512},
                                                     {513},
                                                     {70001},
                                                     {1000, 3},
                                                     {3, 1000},
                                                     {31, 33},
                                                     {64, 32},
                                                     {5, 7, 33},
                                                     {2, 3, 2, 3, 2, 3, 2, 3}}) {
    const Space space = {extents};
    for (size_t turn = 0; turn < kSpacings.size(); ++turn) {
      SCOPED_TRACE(space.Describe(kInt32, kSpacings[turn]));
      LoopOperand a = space.Lay(kSpacings[turn]);
      LoopOperand b = space.Lay(kSpacings[turn * 5 % kSpacings.size()]);
      const LoopOperand counter = b;
      LoopOperand sum = space.Lay(kSpacings[turn / 2]);
      LoopOperand index = space.Lay(Spacing::kDense);
      const Values as = Random(a.size, -1000, 1000);
      const Values bs = Random(b.size, -1000, 1000);
      Values sums(sum.size, kUnwritten);
      Fill(a, kInt32, as);
      Fill(b, kFloat64, bs);
      const Array sum_array = Fill(sum, kFloat64, sums);
      const Array index_array = Fill(index, kInt64, Values(index.size, kUnwritten));
      ASSERT_OK(Run(loop, space, {a, b, sum, index, counter}, scalars));

      const auto in_a = space.OffsetsOf(a);
      const auto in_b = space.OffsetsOf(b);
      for (size_t i = 0; const int64_t offset : space.OffsetsOf(sum)) {
        sums[offset] = as[in_a[i]] * 0.5 + bs[in_b[i]];
        ++i;
      }
      EXPECT_TRUE(Holds(sum_array, sums));
      EXPECT_TRUE(Holds(index_array, {in_b.begin(), in_b.end()}));
      Release();
    }
  }
}

TEST_P(LoopTest, ReducesAroundEveryBoundary) {
  for (const int64_t kept : {1, 3, 31, 32, 33, 64, 1000, 70001}) {
    for (const int64_t reduced : {1, 3, 31, 32, 33, 64, 1000, 70001}) {
      const int64_t shorter = std::min(kept, reduced);
      if (std::max(kept, reduced) > 1000 && shorter > 3 && shorter != 33) continue;
      for (const bool along_rows : {false, true}) {
        Space space = {{kept, reduced}, 1, along_rows};
        if (kept == 1 && along_rows) space.extents = {reduced};
        CheckAllButProducts(space, kFloat32, Spacing::kDense);
      }
    }
  }
}

TEST_P(LoopTest, ReducesSeveralAxesWithAnyStrides) {
  for (Space space : std::vector<Space>{{{33, 3}, 2},
                                        {{3, 3000}, 2},
                                        {{300, 64}, 1},
                                        {{3, 5000}, 1},
                                        {{7, 40, 3}, 1},
                                        {{5, 33, 17}, 2},
                                        {{3, 2, 600, 5}, 2},
                                        {{2, 3, 2, 3, 2, 3, 5}, 3}}) {
    for (const Spacing spacing : kSpacings) {
      for (const bool along_rows : {false, true}) {
        space.along_rows = along_rows;
        CheckAllButProducts(space, spacing == Spacing::kGaps ? kInt64 : kFloat64, spacing);
      }
    }
  }
}

TEST_P(LoopTest, ExtremesTakeEveryRealDtypeAndPreferTheFirstNan) {
  for (const DtypeTraits& traits : AllDtypes()) {
    if (IsComplex(traits.dtype)) continue;
    for (const Space& space :
         std::vector<Space>{{{5000}, 1, true}, {{9, 70}, 1, true}, {{70, 90}, 1}}) {
      const int least = traits.kind == 'u' || traits.kind == 'b' ? 0 : -120;
      Values values = Random(space.points(), least, traits.kind == 'b' ? 1 : 120);
      if (IsFloat(traits.dtype)) std::ranges::replace(values, 7, NAN);
      CheckReductions(space, traits.dtype, Spacing::kDense, {kMin, kMax, kArgMin, kArgMax}, values);
    }
  }
}

TEST_P(LoopTest, MultipliesIntegersAndFloats) {
  for (const Dtype dtype : {kInt64, kFloat32, kFloat64}) {
    for (const Space& space :
         std::vector<Space>{{{9001}, 1, true}, {{40, 3}, 1, true}, {{33, 700}, 1}}) {
      Values values = Random(space.points(), 0, 1);
      std::ranges::replace(values, 0, -1);
      for (size_t i = 0; i < values.size(); i += 1009) values[i] = 3;
      CheckReductions(space, dtype, Spacing::kDense, {kProduct, kSum}, values);
    }
  }
}

TEST_P(LoopTest, AddsAndMultipliesComplexNumbers) {
  for (const Dtype dtype : {kComplex64, kComplex128}) {
    const Loop loop = {{{Op::kInput, dtype, 0, {0}}},
                       {{LoopOutput::kReduce, dtype, 1, 0, 0, kSum},
                        {LoopOutput::kReduce, dtype, 2, 0, 0, kProduct}}};
    for (const Space& space :
         std::vector<Space>{{{9001}, 1, true}, {{40, 3}, 1, true}, {{33, 700}, 1}}) {
      LoopOperand in = space.Lay(Spacing::kDense);
      LoopOperand sum = space.Lay(Spacing::kDense, true);
      LoopOperand product = sum;
      Values values;  // powers of i
      for (const double power : Random(in.size, 0, 3)) {
        values.insert(values.end(), {std::fmod(1 - power, 2), std::fmod(2 - power, 2)});
      }
      std::vector<std::complex<double>> sums(sum.size, 0);
      std::vector<std::complex<double>> products(sum.size, 1);
      for (int64_t i = 0; const int64_t offset : space.OffsetsOf(in)) {
        const std::complex value(values[2 * offset], values[2 * offset + 1]);
        const int64_t result = i++ / space.extents.back();
        sums[result] += value;
        products[result] *= value;
      }
      Fill(in, dtype, values);
      const Array sum_array = Fill(sum, dtype, Values(2 * sum.size));
      const Array product_array = Fill(product, dtype, Values(2 * sum.size));
      ASSERT_OK(Run(loop, space, {in, sum, product}));
      const auto parts = [&](const auto& numbers) {
        const auto* first = reinterpret_cast<const double*>(numbers.data());
        return Values(first, first + 2 * sum.size);
      };
      EXPECT_TRUE(Holds(sum_array, parts(sums)));
      EXPECT_TRUE(Holds(product_array, parts(products)));
    }
  }
}

TEST_P(LoopTest, ALongSumKeepsItsAccuracyAndCanBeCancelled) {
  const Loop loop = {{{Op::kInput, kFloat64, 0, {0}}}, {{LoopOutput::kReduce, kFloat64, 1, 0}}};
  LoopOperand in = {.strides = {0}};
  LoopOperand out = in;
  Fill(in, kFloat64, {0.1});
  const Array total = Fill(out, kFloat64, {kUnwritten});
  ASSERT_OK(Run(loop, {{10'000'000}, 1, true}, {in, out}));
  EXPECT_NEAR(Download(total)[0], 1e6, 1e-8);  // One after another, they are off by 1.6e-4.

  yields_left_ = 0;
  EXPECT_TRUE(Fails(Run(loop, {{kMaxElements}, 1, true}, {in, out}), absl::StatusCode::kCancelled));
}

TEST_P(LoopTest, GathersAndScattersStayInsideTheirOperands) {
  constexpr int64_t kSize = 100;
  for (const Dtype dtype : {kInt8, kFloat16, kFloat32, kInt64}) {
    // What is scattered is a function of its place, so it is no matter which write wins.
    const Loop loop = {{{Op::kInput, kInt64, 0, {0}},
                        {Op::kGather, dtype, 0, {0, 1}},
                        {Op::kIndex, kInt64, 0, {6}}},
                       {{LoopOutput::kStore, dtype, 2, 1},
                        {LoopOutput::kScatter, dtype, 3, 1, 0},
                        {LoopOutput::kScatterAdd, kInt64, 4, 2, 0},
                        {LoopOutput::kScatterMax, kInt64, 5, 2, 0}}};
    for (const int64_t count : {1, 33, 70001}) {
      Values places = Random(count, -10, kSize + 10);
      const Values far = {kSize, -1, 0x1p32, -0x1p32, 0x1p61, 0x1p62, -0x1p63};
      std::copy_n(far.begin(), std::min(count, std::ssize(far)), places.begin());
      const Values table = Random(kSize, 1, 90);
      std::vector<Values> expected = {Values(count), Values(kSize, kUnwritten), Values(kSize, 5),
                                      Values(kSize, 20)};
      const Space space = {{count}};
      const LoopOperand dense = space.Lay(Spacing::kDense);
      const LoopOperand indexed = {.strides = {0}, .size = kSize};
      std::vector<LoopOperand> operands = {dense, indexed, dense, indexed, indexed, indexed, dense};
      Fill(operands[0], kInt64, places);
      Fill(operands[1], dtype, table);
      const std::array arrays = {Fill(operands[2], dtype, Values(count, kUnwritten)),
                                 Fill(operands[3], dtype, expected[1]),
                                 Fill(operands[4], kInt64, expected[2]),
                                 Fill(operands[5], kInt64, expected[3])};
      ASSERT_OK(Run(loop, space, operands));

      for (int64_t i = 0; i < count; ++i) {
        if (places[i] < 0 || places[i] >= kSize) continue;
        const auto place = static_cast<size_t>(places[i]);
        expected[0][i] = expected[1][place] = table[place];
        expected[2][place] += static_cast<double>(i);
        expected[3][place] = std::max(expected[3][place], static_cast<double>(i));
      }
      for (size_t i = 0; i < arrays.size(); ++i) {
        EXPECT_TRUE(Holds(arrays[i], expected[i])) << NameOf(dtype) << " " << count << " " << i;
      }
    }
  }
}

TEST_P(LoopTest, ARequirementSetsOnlyItsOwnFlagAndOnlyWhenItFails) {
  const Loop loop = {{{Op::kInput, kBool, 0, {0}},
                      {Op::kScalar, kComplex128, 0, {0}},
                      {Op::kRequire, kComplex128, 2, {0, 1, 2}}},
                     {{LoopOutput::kStore, kComplex128, 1, 2}}};
  const std::array<uint64_t, 3> scalars = {std::bit_cast<uint64_t>(1.0),
                                           std::bit_cast<uint64_t>(2.0), 2};
  const Space space = {{1001}};
  Values expected;
  for (int64_t i = 0; i < space.points(); ++i) expected.insert(expected.end(), {1, 2});
  for (const int failing : {-1, 0, 600, 1000}) {
    const auto pinned = device_->AllocatePinned(4 * sizeof(uint32_t)).value();
    auto* flags = reinterpret_cast<uint32_t*>(pinned->data());
    Values holds(space.points(), 1);
    if (failing >= 0) holds[failing] = 0;
    LoopOperand in = space.Lay(Spacing::kDense);
    LoopOperand out = in;
    Fill(in, kBool, holds);
    const Array result = Fill(out, kComplex128, Values(expected.size()));
    ASSERT_OK(Run(loop, space, {in, out}, scalars, flags));
    EXPECT_TRUE(Holds(result, expected));
    EXPECT_EQ(flags[2] != 0, failing >= 0);
    EXPECT_EQ(flags[0] | flags[1] | flags[3], 0);
  }
}

ON_BACKENDS(LoopTest, "cpu", "cuda");

}  // namespace
}  // namespace gpuferry::server
