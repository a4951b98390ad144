#include "server/expr/checker.h"

#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<Checked> CheckHere(const std::string& text, Scalar k = 1.5) {
  return Check(text, {{{"x", Dtype::kFloat32},
                       {"u", Dtype::kUint8},
                       {"b", Dtype::kBool},
                       {"h", Dtype::kFloat16},
                       {"g", Dtype::kBfloat16}},
                      {{"k", Value::Of(k)}}});
}

std::string Repeat(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST(Checker, ErrorsPointAtTheirColumn) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "column 1: expected a name"},
      {"x +", "column 4: expected a name"},
      {"x y", "column 3: expected an operator"},
      {"(x + 1", "column 7: expected \")\""},
      {"x + 2x", "column 5: \"2x\" is not a number"},
      {"1__0", "column 1: \"1__0\" is not a number"},
      {"0x", "is not a number"},
      {"0b12", "is not a number"},
      {"λ = x; λ × 2", "column 10: expected an operator or the end, not \"×\" (U+00D7)"},
      {"x +\u00a0x", "(U+00A0)"},
      {"np.x", "unknown constant"},
      {"x ^ 2", "a power is written **"},
      {"uint64(u) & int8(u)", "no integer type holds both"},
      {"round(x, x)", "must be an integer scalar"},
      {"x * y", "column 5: no operand or earlier binding is called \"y\""},
      {"1 + sqr(x)", "column 5: unknown function"},
      {"hypot(x)", "column 1: hypot takes 2 arguments, not 1"},
      {"0 < x < 1", "column 7: comparisons do not chain"},
      {"b and b", "write &, | or ~"},
      {"y = x", "column 6: expected \";\""},
      {"x & 1", "column 3: \"&\" does not take float32"},
      {"b - b", "does not take bool"},
      {"fma(u, u, 1)", "does not take uint8"},
      {"~True", "write == False"},
      {"u + 256", "column 3: 256 does not fit uint8"},
      {"u ** -1", "negative power"},
      {"u + 2 ** 63", "column 3: 9223372036854775808 does not fit uint8"},
      {"x + (10 ** 40 + 1)", "column 15: an integer beyond 128 bits"},
      {"x * 10 ** 400", "1e+400 does not fit float32"},
      {"9 ** 9 ** 9", "too large"},
      {"2 ** 64", "does not fit int64"},
      {"1 << -1", "negative count"},
      {"h + g", "no common type"},
      {"x\"); asm(\"trap", "column 2: expected an operator"},
      {Repeat("(", 64) + "x" + Repeat(")", 64), "column 65: the expression nests deeper than 64"}};
  for (const auto& [text, message] : cases) {
    EXPECT_TRUE(Fails(CheckHere(text), absl::StatusCode::kInvalidArgument, message)) << text;
    EXPECT_FALSE(NeedsWholeArrays(CheckHere(text).status())) << text;
  }
}

TEST(Checker, WhatCannotBeStreamedIsToldApart) {
  const std::pair<std::string, std::string> cases[] = {
      {"x - mean(x)", "column 5: mean is not the last step"},
      {"max(x, 0)", "max has an axis"},
      {"sum(k)", "uses no array"},
      {"x[1]", "column 2: this is no element-wise operation"},
      {"x, x", "no element-wise operation"},
      {"x @ x", "no element-wise operation"},
      {"x += 1; x", "does more than bind a name"},
      {"sort(x)", "not element-wise"},
      {"where(b)", "not element-wise"},
      {"exp(x, out=x)", "not element-wise"},
      {"x.astype(int8)", "int8 is no number"},
      {"abs(x * 1j)", "complex"},
      {"1j", "complex"},
      {Repeat("x+", 600) + "x", "more than 512 steps"},
      {"x" + Repeat("+1", 129), "more than 128 times"},
      {Repeat(" ", 4096) + "x", "longer than 4096 bytes"}};
  for (const auto& [text, message] : cases) {
    EXPECT_TRUE(Fails(CheckHere(text), absl::StatusCode::kInvalidArgument, message)) << text;
    EXPECT_TRUE(NeedsWholeArrays(CheckHere(text).status())) << text;
  }
  EXPECT_TRUE(NeedsWholeArrays(Check("z", {{{"z", Dtype::kComplex64}}}).status()));
}

TEST(Checker, ElementwiseWorkStreamsInAnySpelling) {
  const std::string key = CheckHere("sum(maximum(x, 0))")->program.Key();
  EXPECT_EQ(CheckHere("y = clip(x, 0, None)  # no negatives\ny.sum()")->program.Key(), key);
  EXPECT_EQ(CheckHere("np.sum(x.clip(min=abs(3 + 4j) > 9))")->program.Key(), key);
}

TEST(Checker, AProgramDependsOnNoNameAndNoValue) {
  const std::string key = CheckHere("x * k + 1")->program.Key();
  EXPECT_EQ(CheckHere("y = x; y * (k / 7) + 3", int64_t{2})->program.Key(), key);
  EXPECT_NE(CheckHere("x * k - 1")->program.Key(), key);
  EXPECT_NE(CheckHere("h * k + 1")->program.Key(), key);
  EXPECT_NE(CheckHere("sum(x * k + 1)")->program.Key(), key);
}

TEST(Checker, Bfloat16PromotesAsFloat16Does) {
  EXPECT_EQ(CheckHere("g * k + u")->program.dtype, Dtype::kBfloat16);
  EXPECT_EQ(CheckHere("g + x")->program.dtype, Dtype::kFloat32);
  EXPECT_EQ(CheckHere("g + int32(u)")->program.dtype, Dtype::kFloat64);
  EXPECT_EQ(CheckHere("mean(g)")->program.dtype, Dtype::kBfloat16);
}

}  // namespace
}  // namespace gpuferry::server
