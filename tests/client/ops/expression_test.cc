#include <numeric>

#include "absl/time/clock.h"

#include "tests/support/data.h"
#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

std::vector<int32_t> Counting(size_t count, int32_t first = 0) {
  std::vector<int32_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

class EvaluateTest : public ServiceTest {
 protected:
  static std::array<Transport, 3> Transports() {
    return {carrier(), Transport::kAuto, Transport::kShared};
  }

  void Use(Transport transport) {
    transport_ = transport;
    client_ = Connect();
  }

  // Gives each of `arrays` as "x".
  static ItemSource Each(const std::vector<std::vector<int32_t>>& arrays, size_t& taken) {
    return [&]() -> std::optional<Item> {
      if (taken == arrays.size()) return std::nullopt;
      return Item{{{"x", arrays[taken++]}}};
    };
  }
};

TEST_P(EvaluateTest, EveryPathAndPlacementGivesTheSameValues) {
  Start();
  for (const Transport transport : Transports()) {
    Use(transport);
    for (const size_t count : {0, 1, 1001, 900'001}) {
      const std::vector<int32_t> x = Counting(count);
      const std::vector<uint8_t> u = RandomBytes(count, 1);
      std::vector<double> want(count);
      for (size_t i = 0; i < count; ++i) want[i] = x[i] * 0.5 + u[i];
      const Buffer x_buffer = client_->Upload(x).value();
      const Buffer u_buffer = client_->Upload(u, MemoryKind::kHost).value();
      for (int mix = 0; mix < 8; ++mix) {
        const Arguments arguments = {
            {"x", mix & 1 ? Input(x_buffer) : x}, {"u", mix & 2 ? Input(u_buffer) : u}, {"k", 0.5}};
        std::vector<double> out(count);
        const Buffer result = client_->CreateBuffer(Input(out).spec).value();
        ASSERT_OK(client_->Evaluate("x * k + u", arguments, mix & 4 ? Output(result) : out));
        EXPECT_TRUE((mix & 4 ? Fetch<double>(result) : out) == want) << count << " mix " << mix;
        EXPECT_EQ(client_->Reduce("sum(x * k + u)", arguments)->AsDouble(),
                  std::reduce(want.begin(), want.end()));
      }
    }
  }
  EXPECT_EQ(engine_->kernels().compiled(), 2);
}

TEST_P(EvaluateTest, ASumIsWideAndRepeatsExactly) {
  Start();
  std::vector<float> ones(20'000'000, 1);  // A float32 total would stop at 2^24.
  std::vector<double> wild(3'000'001);
  std::mt19937_64 random(ones.size());
  std::ranges::generate(wild, [&] {
    return std::ldexp(static_cast<int32_t>(random()), static_cast<int>(random() % 40));
  });
  for (const Transport transport : Transports()) {
    Use(transport);
    EXPECT_EQ(client_->Reduce("sum(x)", {{"x", ones}})->AsDouble(), 2e7);
    const Buffer resident = client_->Upload(wild).value();
    for (const Input& x : {Input(wild), Input(resident)}) {
      const double first = client_->Reduce("mean(x)", {{"x", x}})->AsDouble();
      for (int i = 0; i < 3; ++i)
        EXPECT_EQ(client_->Reduce("mean(x)", {{"x", x}})->AsDouble(), first);
    }
  }
}

TEST_P(EvaluateTest, ATinyPoolTakesSixteenArrays) {
  Start({.pinned_pool_bytes = 64 * kKiB});
  const std::vector<int64_t> x(20'001, 3);
  Arguments arguments;
  std::string text = "0";
  for (char name = 'a'; name < 'a' + 16; ++name) {
    arguments.emplace_back(std::string(1, name), x);
    (text += '+') += name;
  }
  EXPECT_EQ(client_->Reduce("sum(" + text + ")", arguments)->AsInteger(), 48 * x.size());
  arguments.emplace_back("z", x);
  EXPECT_TRUE(
      Fails(client_->CheckExpression("z", arguments), StatusCode::kInvalidArgument, "up to 16"));
  EXPECT_EQ(client_->Reduce("sum(z + " + text + ")", arguments).value().AsInteger(), 51 * x.size());
}

TEST_P(EvaluateTest, AWrongOutputIsRefusedAndLeftAlone) {
  Start();
  constexpr auto kInvalid = StatusCode::kInvalidArgument;
  for (const Transport transport : Transports()) {
    Use(transport);
    for (const size_t count : {2, 1'000'000}) {
      const std::vector<int32_t> x = Counting(count, 1);
      std::vector<float> out(count);
      EXPECT_TRUE(Fails(client_->Evaluate("x", {{"x", x}}, out), kInvalid, "the result is int32"));
      EXPECT_TRUE(
          Fails(client_->Evaluate("sum(x)", {{"x", x}}, out), kInvalid, "ends in a reduction"));
      EXPECT_TRUE(Fails(client_->Reduce("x", {{"x", x}}), kInvalid, "a reduction was expected"));
      EXPECT_TRUE(Fails(client_->Reduce("sum(x)", {{"x", x}, {"x", 1}}), kInvalid, "twice"));
      EXPECT_EQ(std::ranges::max(out), 0);
    }
  }
}

TEST_P(EvaluateTest, MapGivesResultsInOrderForItemsOfAnySize) {
  Start();
  std::vector<std::vector<int32_t>> arrays(150);
  for (int i = 0; i < 150; ++i) {
    arrays[i] = Counting(i == 70 ? 5'000'000 : i % 10 == 3 ? 3001 * i : i % 7 * i, i);
  }
  for (const Transport transport : Transports()) {
    Use(transport);
    size_t taken = 0;
    size_t delivered = 0;
    ASSERT_OK(client_->Map("x + k", {{"k", 5}}, Each(arrays, taken), [&](const ItemResult& result) {
      EXPECT_EQ(result.index, delivered);
      const std::vector<int32_t> want =
          Counting(arrays[delivered].size(), static_cast<int>(delivered) + 5);
      EXPECT_EQ(result.spec, Input(want).spec);
      EXPECT_TRUE(std::ranges::equal(result.bytes, Input(want).bytes)) << delivered;
      ++delivered;
      return absl::OkStatus();
    }));
    EXPECT_EQ(delivered, arrays.size());
    taken = 0;
    ASSERT_OK(client_->Map("sum(x)", {}, Each(arrays, taken), [&](const ItemResult& result) {
      const std::vector<int32_t>& x = arrays[result.index];
      EXPECT_EQ(result.number().AsInteger(), std::reduce(x.begin(), x.end(), int64_t{0}));
      --delivered;
      return absl::OkStatus();
    }));
    EXPECT_EQ(delivered, 0);
  }
}

TEST_P(EvaluateTest, SmallItemsShareCallsWithinABoundedWindow) {
  transport_ = Transport::kAuto;
  Start({.pinned_pool_bytes = kMiB}, {.service = {.stall_timeout = absl::Seconds(1)}});
  const std::vector arrays(5000, Counting(4));
  const Buffer w = client_->Upload(Counting(4, 10)).value();
  size_t taken = 0;
  Report report;
  ASSERT_OK(client_->Map("sum(x * w)", {{"w", w}}, Each(arrays, taken),
                         [&](const ItemResult& result) {
                           if (result.index == 0)
                             absl::SleepFor(absl::Milliseconds(1500));  // This stalls no stream.
                           EXPECT_LE(taken - result.index, 1024);
                           EXPECT_EQ(result.number().AsInteger(), 74);
                           return absl::OkStatus();
                         },
                         {.report = &report}));
  EXPECT_EQ(taken, 5000);
  EXPECT_LT(report.calls, 2500);
}

TEST_P(EvaluateTest, AFailureNamesItsItemAndEarlierResultsStand) {
  Start();
  for (const Transport transport : Transports()) {
    Use(transport);
    std::vector arrays(60, Counting(50'000));
    const Buffer w = client_->Upload(arrays[0]).value();
    arrays[41].clear();
    const auto run = [&](const char* text, const Arguments& fixed, uint64_t refused) {
      size_t taken = 0;
      size_t delivered = 0;
      const absl::Status status =
          client_->Map(text, fixed, Each(arrays, taken), [&](const ItemResult& result) {
            ++delivered;
            return result.index == refused ? absl::AbortedError("enough") : absl::OkStatus();
          });
      return std::to_string(delivered) + ", " + std::string(status.message());
    };
    EXPECT_THAT(run("x + w", {{"w", w}}, 99), testing::StartsWith("41, item 41: shapes differ"));
    EXPECT_EQ(run("max(x)", {}, 99), "41, item 41: an empty array has no min or max");
    EXPECT_EQ(run("x", {}, 7), "8, item 7: enough");
    EXPECT_THAT(run("y", {}, 99), testing::StartsWith("0, item 0: column 1"));
  }
}

TEST_P(EvaluateTest, EachDeviceCallCanFailInAStream) {
  Start();
  const std::vector arrays(3, Counting(20'000));
  int calls = 0;
  for (bool failed = true; failed; ++calls) {
    size_t taken = 0;
    faults_.FailAfter(calls);
    const absl::Status status =
        client_->Map("-x + 2 * x", {}, Each(arrays, taken), [&](const ItemResult& result) {
          EXPECT_TRUE(std::ranges::equal(result.bytes, Input(arrays[0]).bytes));
          return absl::OkStatus();
        });
    ASSERT_TRUE(EverythingIsBack());
    failed = faults_.Disarm();
    ASSERT_TRUE(failed ? Fails(status, StatusCode::kInternal, "injected")
                       : Fails(status, StatusCode::kOk));
  }
  EXPECT_GT(calls, 20);
}

ON_BACKENDS_AND_CARRIERS(EvaluateTest);

}  // namespace
}  // namespace gpuferry
