// Operands of every dtype, rank and place in memory, on each transport.

#include <numeric>

#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

class OperandTest : public ServiceTest {
 protected:
  // With sizes for one message and for several stripes.
  void OnEachPath(const std::function<void(size_t count)>& check) {
    Start();
    for (const Transport transport : {carrier(), Transport::kShared}) {
      transport_ = transport;
      client_ = Connect();
      for (const size_t count : {3, 600'001}) check(count);
    }
  }

  template <typename T>
  void CheckExtremes(size_t count) {
    constexpr T kLeast = std::numeric_limits<T>::min();
    constexpr T kMost = std::numeric_limits<T>::max();
    std::vector<T> x(count, 1);
    x.front() = kLeast;
    x.back() = kMost;
    const Number least = client_->Reduce("min(x)", {{"x", x}}).value();
    const Number most = client_->Reduce("max(x)", {{"x", x}}).value();
    EXPECT_EQ(least.AsDouble(), static_cast<double>(kLeast));
    EXPECT_EQ(most.AsInteger(), static_cast<int64_t>(kMost));
    ASSERT_OK(client_->Evaluate("where(x == a, b, a)", {{"x", x}, {"a", least}, {"b", most}}, x));
    EXPECT_EQ(x.front(), kMost);
    EXPECT_EQ(x.back(), kLeast);
  }

  // The float32 results of mapping `text` over `items`, end to end.
  std::vector<float> Map(const char* text, const Arguments& fixed, const std::vector<Item>& items) {
    std::vector<float> all;
    size_t taken = 0;
    const auto next = [&] {
      return taken < items.size() ? std::optional(items[taken++]) : std::nullopt;
    };
    EXPECT_OK(client_->Map(text, fixed, next, [&](const ItemResult& result) {
      std::copy_n(reinterpret_cast<const float*>(result.bytes.data()), result.spec.ElementCount(),
                  std::back_inserter(all));
      return absl::OkStatus();
    }));
    return all;
  }
};

TEST_P(OperandTest, EveryIntegerDtypeKeepsItsExtremes) {
  OnEachPath([&](size_t count) {
    CheckExtremes<int8_t>(count);
    CheckExtremes<int16_t>(count);
    CheckExtremes<uint16_t>(count);
    CheckExtremes<uint32_t>(count);
    CheckExtremes<uint64_t>(count);
  });
}

TEST_P(OperandTest, ANumberKeepsItsDtypeAndAnIntegerOfAnySizeAdapts) {
  Start();
  const std::vector<uint8_t> x = {200};
  const Number k = Number::Exactly(Dtype::kInt64, 100);
  EXPECT_EQ(client_->Reduce("max(x + k)", {{"x", x}, {"k", k}}).value().AsInteger(), 300);
  EXPECT_EQ(client_->Reduce("max(x + k)", {{"x", x}, {"k", 100}}).value().AsInteger(), 44);
  std::vector<float> y = {2};
  ASSERT_OK(
      client_->Evaluate("y * k", {{"y", y}, Argument::Integer("k", "18446744073709551616")}, y));
  EXPECT_EQ(y[0], 0x1p65F);
  ASSERT_OK(
      client_->Evaluate("y * k", {{"y", y}, {"k", Number::Rounded(Dtype::kFloat64, 0.5)}}, y));
  EXPECT_EQ(y[0], 0x1p64F);
  for (const char* digits : {"", "1e3", "\xff"}) {
    EXPECT_TRUE(Fails(client_->Evaluate("y * k", {{"y", y}, Argument::Integer("k", digits)}, y),
                      StatusCode::kInvalidArgument))
        << digits;
  }
}

TEST_P(OperandTest, ZeroDimensionalOperandsBroadcast) {
  OnEachPath([&](size_t count) {
    using Floats = std::vector<float>;
    const Floats x(count, 3);
    const std::array two = {2.0F};
    const Input host(two, {});
    const Buffer buffer = client_->Upload(host).value();
    const Buffer resident = client_->Upload(x).value();
    for (const Input& k : {host, Input(buffer)}) {
      for (const Input& array : {Input(x), Input(resident)}) {
        Floats out(count);
        ASSERT_OK(client_->Evaluate("k - x", {{"k", k}, {"x", array}}, out));
        EXPECT_TRUE(out == Floats(count, -1));
        ASSERT_OK(client_->FusedMultiplyAdd(k, array, k, out));
        EXPECT_TRUE(out == Floats(count, 8));
        const Arguments arguments = {{"x", array}, {"k", k}};
        EXPECT_EQ(client_->Reduce("sum(x * k)", arguments).value().AsDouble(), 6 * count);
        EXPECT_EQ(client_->CheckExpression("x * k", arguments).value().spec, array.spec);
      }
      const Item item = {{{"x", x}}};
      EXPECT_TRUE(
          Map("x * k", {{"k", k}}, {{{{"x", Input(std::span(x).first(1), {})}}}, item, item}) ==
          Floats(2 * count + 1, 6));
    }
    const Input three = {std::span(x).first(1), Shape()};
    EXPECT_THAT(Map("max(x * k)", {}, {{{{"x", x}, {"k", host}}}, {{{"x", x}, {"k", three}}}}),
                testing::ElementsAre(6, 9));
  });
}

TEST_P(OperandTest, FmaPromotesAZeroDimensionalOperandOfAnotherDtype) {
  OnEachPath([&](size_t count) {
    const std::vector<float> x(count, 3);
    const std::array fine = {1 + 0x1p-40};
    const Input host(fine, {});
    const Buffer buffer = client_->Upload(host).value();
    for (const Input& k : {host, Input(buffer)}) {
      const Buffer wide = client_->FusedMultiplyAddToBuffer(k, x, x).value();
      EXPECT_TRUE(Fetch<double>(wide) == std::vector(count, 6 + 0x3p-40));
      std::vector<float> out(count);
      ASSERT_OK(client_->FusedMultiplyAdd(x, k, x, out));
      EXPECT_TRUE(out == std::vector(count, 6.0F));
      EXPECT_TRUE(Fails(client_->FusedMultiplyAdd(k, x, wide, out), StatusCode::kInvalidArgument,
                        "b is float32 but c is float64"));
    }
  });
}

TEST_P(OperandTest, NamesMayBeAnyUtf8) {
  OnEachPath([&](size_t count) {
    const std::vector<int> x(count, 1);
    EXPECT_EQ(client_->Reduce("sum(größe * λ)", {{"größe", x}, {"λ", 2}}).value().AsInteger(),
              2 * count);
  });
  EXPECT_TRUE(Fails(client_->Reduce("sum(\xe9)", {}), StatusCode::kInvalidArgument, "UTF-8"));
  EXPECT_TRUE(
      Fails(client_->Reduce("sum(1)", {{"\xe9", 1}}), StatusCode::kInvalidArgument, "UTF-8"));
}

TEST_P(OperandTest, AnOutputMayOverlapPartOfAnInput) {
  OnEachPath([&](size_t count) {
    std::vector<float> start(count + 1);
    std::iota(start.begin(), start.end(), 0);
    std::vector<float> ordinary = start;
    std::vector<std::span<float>> places = {ordinary};
    Buffer shared;
    if (transport_ == Transport::kShared) {
      shared = client_->Upload(start, MemoryKind::kShared).value();
      places.push_back(shared.values<float>());
    }
    const std::vector<float> zeros(count);
    for (const std::span<float> all : places) {
      const std::span x = all.first(count);
      const std::span out = all.last(count);
      const auto shifted = [&] {
        const bool right = std::ranges::equal(out, std::span(start).first(count));
        std::ranges::copy(start, all.begin());
        return right;
      };
      ASSERT_OK(client_->Evaluate("x", {{"x", x}}, out));
      EXPECT_TRUE(shifted());
      ASSERT_OK(client_->FusedMultiplyAdd(x, zeros, x, out));
      EXPECT_TRUE(shifted());
      Map("x", {}, {{{{"x", x}}, out}});
      EXPECT_TRUE(shifted());
    }
    if (places.size() == 1) return;
    // Here a buffer and a pointer are the same memory.
    const Output narrow = {{Dtype::kUint8, {start.size()}}, shared.bytes().last(start.size())};
    ASSERT_OK(client_->Evaluate("uint8(x % 2)", {{"x", shared}}, narrow));
    size_t index = 0;
    EXPECT_TRUE(std::ranges::all_of(narrow.bytes,
                                    [&](std::byte b) { return b == std::byte(index++ % 2); }));
  });
}

ON_BACKENDS_AND_CARRIERS(OperandTest);

}  // namespace
}  // namespace gpuferry
