// Whole programs: in one call, behind the streaming calls, and in sessions.

#include <complex>
#include <numeric>

#include "absl/time/clock.h"

#include "tests/support/delay_relay.h"
#include "tests/support/service.h"

namespace gpuferry {
namespace {

using absl::StatusCode;
using testing::ElementsAre;
using Complex = std::complex<double>;
using Doubles = std::vector<double>;

constexpr auto kInvalid = StatusCode::kInvalidArgument;
constexpr absl::Duration kRoundTrip = absl::Milliseconds(200);

Doubles Counting(size_t count) {
  Doubles values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Doubles ValuesOf(const absl::StatusOr<Results<OwnedArray>>& results, size_t index = 0) {
  EXPECT_OK(results);
  if (!results.ok()) return {};
  const std::span values = results->arrays.at(index).values<double>();
  return {values.begin(), values.end()};
}

class ProgramTest : public ServiceTest {
 protected:
  // With sizes for the message and for an upload.
  void OnEachPath(const std::function<void(size_t rows)>& check) {
    Start();
    for (const Transport transport : {carrier(), Transport::kAuto, Transport::kShared}) {
      transport_ = transport;
      client_ = Connect();
      for (const size_t rows : {2, 300'001}) check(rows);
    }
  }

  Client ConnectThroughRelay() {
    relay_.emplace(server_->addresses()[0].port, absl::ToChronoNanoseconds(kRoundTrip / 2));
    return Client::Connect({.address = relay_->address(), .transport = carrier()}).value();
  }

  const Doubles three_ = {1, 2, 3};
  std::optional<DelayRelay> relay_;
};

TEST_P(ProgramTest, ResultsBringTheirOwnShapesAndDtypes) {
  OnEachPath([&](size_t rows) {
    const Doubles x = Counting(2 * rows);
    const Buffer w = client_->Upload(Doubles{1, -1}).value();
    const Arguments arguments = {{"x", Input(x, {rows, 2})}, {"w", w}, {"k", Complex(0, 2)}};
    const char* text = "y = x * w; sum(y, axis=1), x, w[1] * k, x[:0] > 0";
    const auto results = client_->EvaluateProgram(text, arguments);
    ASSERT_TRUE(ValuesOf(results) == Doubles(rows, -1));
    EXPECT_TRUE(ValuesOf(results, 1) == x);
    EXPECT_TRUE(results->is_tuple);
    EXPECT_THAT(results->arrays[2].values<Complex>(), ElementsAre(Complex(0, -2)));
    EXPECT_EQ(results->arrays[2].spec.shape, Shape());
    EXPECT_EQ(results->arrays[3].spec, (ArraySpec{Dtype::kBool, {0, 2}}));

    const auto kept = client_->EvaluateProgramToBuffers("x.T", {{"x", results->arrays[1]}}).value();
    EXPECT_FALSE(kept.is_tuple);
    EXPECT_EQ(kept.arrays.at(0).info().spec.shape, (Shape{2, rows}));
    EXPECT_EQ(Fetch<double>(kept.arrays[0])[rows], 1);
  });
}

TEST_P(ProgramTest, TheStreamingCallsTakeWholeProgramsToo) {
  OnEachPath([&](size_t rows) {
    Doubles x = Counting(2 * rows);
    const Doubles reversed(x.rbegin(), x.rend());
    const Doubles w = {1, -1};
    const Arguments table = {{"x", Input(x, {rows, 2})}, {"w", w}};
    Doubles out(rows);
    ASSERT_OK(client_->Evaluate("x @ w", table, out));
    EXPECT_TRUE(out == Doubles(rows, -1));
    EXPECT_EQ(client_->Reduce("-sum(x * w)", table).value().AsDouble(), rows);
    EXPECT_EQ(client_->Reduce("argmax(x)", {{"x", x}}).value().AsInteger(), x.size() - 1);
    EXPECT_TRUE(Fetch<double>(client_->EvaluateToBuffer("x @ w", table).value()) == out);
    const Buffer y = client_->EvaluateToBuffer("x[::-1]", {{"x", x}}).value();
    EXPECT_TRUE(Fetch<double>(y) == reversed);
    ASSERT_OK(client_->Evaluate("y[::-1]", {{"y", y}}, y));
    EXPECT_TRUE(Fetch<double>(y) == x);
    ASSERT_OK(client_->Evaluate("x[::-1]", {{"x", x}}, y));
    ASSERT_OK(client_->Evaluate("x[::-1]", {{"x", x}}, x));
    EXPECT_TRUE(x == reversed && Fetch<double>(y) == reversed);

    const std::vector z(rows, Complex(1, 2));
    const Number mean = client_->Reduce("mean(z)", {{"z", z}}).value();
    EXPECT_EQ(mean.AsComplex(), Complex(1, 2));
    ASSERT_OK(client_->Evaluate("imag(z * k)", {{"z", z}, {"k", mean}}, out));
    EXPECT_TRUE(out == Doubles(rows, 4));
  });
}

TEST_P(ProgramTest, AResultOfAnotherKindIsRefused) {
  OnEachPath([&](size_t rows) {
    const Doubles x = Counting(rows);
    Doubles out(rows, 7);
    EXPECT_TRUE(Fails(client_->Evaluate("x[1:]", {{"x", x}}, out), kInvalid, "but the output is"));
    EXPECT_TRUE(Fails(client_->Evaluate("x, x", {{"x", x}}, out), kInvalid, "tuple"));
    EXPECT_TRUE(Fails(client_->EvaluateToBuffer("x, x", {{"x", x}}), kInvalid, "tuple"));
    EXPECT_TRUE(Fails(client_->Reduce("x[1:]", {{"x", x}}), kInvalid, "a reduction was expected"));
    EXPECT_TRUE(out == Doubles(rows, 7));
    EXPECT_TRUE(NeedsWholeArrays(client_->CheckExpression("sort(x)", {{"x", x}}).status()));
    EXPECT_FALSE(NeedsWholeArrays(client_->CheckExpression("x +", {{"x", x}}).status()));
  });
}

TEST_P(ProgramTest, AnErrorNamesItsPlace) {
  Start();
  const auto message = [&](const std::string& text) {
    return std::string(client_->EvaluateProgram(text, {{"x", three_}}).status().message());
  };
  EXPECT_THAT(message("x[7]"), testing::StartsWith("column 2: "));
  EXPECT_THAT(message("y = x\ny[7]"), testing::StartsWith("line 2, column 2: "));
  EXPECT_THAT(message(std::string(5 * kMiB, ' ')), testing::HasSubstr("longer than 1 MiB"));
}

TEST_P(ProgramTest, OnlyWhatStreamsMayExceedTheDevice) {
  Start({.pinned_pool_bytes = kMiB, .memory_limit_bytes = 2 * kMiB});
  const Doubles x(kMiB, 1);
  const Buffer sum = client_->EvaluateToBuffer("sum(x + x)", {{"x", x}}).value();
  EXPECT_THAT(Fetch<double>(sum), ElementsAre(2 * kMiB));
  EXPECT_TRUE(Fails(client_->Reduce("std(x)", {{"x", x}}), StatusCode::kResourceExhausted));
}

TEST_P(ProgramTest, AResidentStepIsOneRoundTrip) {
  Start();
  const Client client = ConnectThroughRelay();
  const Buffer w = client.Upload(Doubles{2}).value();
  Buffer y = client.Upload(three_).value();
  const Stopwatch watch;
  for (int step = 0; step < 3; ++step) {
    y = client.EvaluateToBuffer("y * w", {{"y", y}, {"w", w}}).value();
    y = client.EvaluateToBuffer("y - min(y)", {{"y", y}}).value();
    ASSERT_OK(client.Evaluate("y[::-1]", {{"y", y}}, y));
  }
  EXPECT_LT(watch.elapsed(), 11.9 * kRoundTrip);
  EXPECT_THAT(Fetch<double>(y), ElementsAre(16, 8, 0));
}

TEST_P(ProgramTest, ASessionKeepsWhatItWasGiven) {
  OnEachPath([&](size_t rows) {
    ArraySession session = client_->OpenSession().value();
    Doubles x(2 * rows, 1);
    ASSERT_OK(session.Bind({{"x", x}, {"w", client_->Upload(three_).value()}, {"k", 2}}));
    std::ranges::fill(x, 0);
    EXPECT_TRUE(Eventually([&] { return client_->ListBuffers().value().empty(); }));
    for (int step = 0; step < 10; ++step) ASSERT_OK(session.Run("x = x * k + b", {{"b", 1}}));
    const auto results = session.Fetch("x, w * k");
    EXPECT_TRUE(ValuesOf(results) == Doubles(2 * rows, 2047));
    EXPECT_THAT(ValuesOf(results, 1), ElementsAre(2, 4, 6));
    const Results<Buffer> kept = session.FetchToBuffers("x[:2]").value();
    session = client_->OpenSession().value();
    EXPECT_THAT(Fetch<double>(kept.arrays.at(0)), ElementsAre(2047, 2047));
  });
}

TEST_P(ProgramTest, ASessionWaitsOnlyForAFetchAndOutlivesItsClient) {
  Start();
  ArraySession session = ConnectThroughRelay().OpenSession().value();
  const Stopwatch watch;
  ASSERT_OK(session.Bind({{"x", three_}}));
  for (int step = 0; step < 100; ++step) ASSERT_OK(session.Run("x += 1"));
  EXPECT_THAT(ValuesOf(session.Fetch("x")), ElementsAre(101, 102, 103));
  EXPECT_LT(watch.elapsed(), 10 * kRoundTrip);
}

TEST_P(ProgramTest, ASessionGoesOnAfterAnError) {
  Start();
  ArraySession session = client_->OpenSession().value();
  ASSERT_OK(session.Run("a = x + 1\nb = x[7]", {{"x", three_}}));
  for (const char* name : {"a", "b", "b + 1"})
    EXPECT_TRUE(Fails(session.FetchToBuffers(name), kInvalid, "statement 2, line 2, column 6: "));
  EXPECT_TRUE(Fails(session.Fetch(""), kInvalid, "no expression"));
  EXPECT_TRUE(Fails(session.Run("\xff"), kInvalid, "UTF-8"));
  EXPECT_TRUE(Fails(session.Run(std::string(5 * kMiB, ' ')), kInvalid, "longer than"));
  EXPECT_TRUE(Fails(session.Fetch("a", {absl::Now()}), StatusCode::kDeadlineExceeded));
  EXPECT_THAT(ValuesOf(session.Fetch("a")), ElementsAre(2, 3, 4));
}

TEST_P(ProgramTest, PlansAreExplained) {
  Start();
  std::vector<v1::PlanStep> plan;
  ASSERT_OK(client_->EvaluateProgram("sum(exp(x))", {{"x", three_}}, {.plan = &plan}));
  EXPECT_THAT(plan.at(0).description(), testing::HasSubstr("exp, sum"));
  ArraySession session = client_->OpenSession().value();
  ASSERT_OK(session.Run("y = sin(x)", {{"x", three_}}));
  EXPECT_THAT(session.Explain().value().at(0).description(), testing::HasSubstr("sin"));
  ASSERT_OK(session.Fetch("cos(y)", {.plan = &plan}));
  EXPECT_THAT(plan.at(0).description(), testing::HasSubstr("cos"));
}

TEST_P(ProgramTest, ASessionIsHeldBackAndCanBeCancelled) {
  Start();
  const std::string slow = "for_ever = sum(sin(arange(2.0**42)))";
  ArraySession session = client_->OpenSession().value();
  ASSERT_OK(session.Run(slow));
  const Stopwatch watch;
  std::stop_source source;
  const std::jthread stopper([&] {
    absl::SleepFor(kRoundTrip);
    source.request_stop();
  });
  EXPECT_TRUE(Fails(session.Fetch("for_ever", {.stop = source.get_token()}), StatusCode::kCancelled,
                    "arrays are lost"));
  EXPECT_LT(watch.elapsed(), absl::Seconds(5));

  session = client_->OpenSession().value();
  const CallOptions options = {absl::Now() + absl::Seconds(2)};
  absl::Status status = session.Run(slow);
  for (int i = 0; i < 2000 && status.ok(); ++i) status = session.Run("a = arange(3) + 1; a[0] = 1");
  const std::string padded = "a = 1" + std::string(kMiB / 2, ' ');
  for (int i = 0; i < 1000 && status.ok(); ++i) status = session.Run(padded, {}, options);
  EXPECT_TRUE(Fails(status, StatusCode::kDeadlineExceeded, "arrays are lost"));
}

TEST_P(ProgramTest, ABrokenSessionSaysThatItsArraysAreLost) {
  Start();
  const Client client = ConnectThroughRelay();
  ArraySession session = client.OpenSession().value();
  ASSERT_OK(session.Bind({{"x", three_}}));
  relay_->Cut();
  EXPECT_TRUE(Fails(session.Fetch("x"), StatusCode::kUnavailable, "arrays are lost"));
  EXPECT_TRUE(Fails(session.Run("y = 1"), StatusCode::kUnavailable, "arrays are lost"));
  EXPECT_THAT(ValuesOf(client.OpenSession().value().Fetch("1.5")), ElementsAre(1.5));
}

ON_BACKENDS_AND_CARRIERS(ProgramTest);

}  // namespace
}  // namespace gpuferry
