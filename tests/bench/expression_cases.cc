#include "tests/bench/expression_cases.h"

#include <fstream>
#include <numeric>

namespace gpuferry::bench {
namespace {

constexpr char kScale[] = "x * k + 1";

void VerifyScaled(std::span<const float> x, float k, std::span<const float> out) {
  InParallel(out.size(), [&](size_t begin, size_t end) {
    bool right = true;
    for (size_t i = begin, from = begin % x.size(); i < end; ++i) {
      right &= out[i] == x[from] * k + 1;
      if (++from == x.size()) from = 0;
    }
    Require(right, "the expression's result");
  });
}

// `process` is an id, or "self".
double PeakMib(const std::string& process) {
  std::ifstream status("/proc/" + process + "/status");
  std::string word;
  while (status >> word && word != "VmHWM:") {
  }
  double kib = 0;
  Require(static_cast<bool>(status >> kib), "reading the peak memory");
  return kib / 1024;
}

}  // namespace

void ResidentExpressions(const Settings& settings) {
  const Client client = settings.Connect();
  const HostArray host(settings, client, settings.count(), 1);
  const HostArray back(settings, client, settings.count(), 2);
  const Buffer x = client.Upload(*host).value();
  const Buffer out = client.CreateBuffer(x.info().spec).value();
  TimeOnDevice("map", settings.repeats, [&](const CallOptions& options) {
    CHECK_OK(client.Evaluate(kScale, {{"x", x}, {"k", 2}}, out, options));
  });
  CHECK_OK(client.Download(out, *back));
  VerifyScaled(*host, 2, *back);
  const double want =
      std::reduce((*back).begin(), (*back).end(), 0.0, [](double a, double b) { return a + b; });
  TimeOnDevice("sum", settings.repeats, [&](const CallOptions& options) {
    const double sum = client.Reduce("sum(x)", {{"x", out}}, options).value().AsDouble();
    Require(std::abs(sum / want - 1) < 1e-7, "the sum");
  });
}

// Every result has memory of its own, so that all can be checked once the clock has stopped.
void ArrayStreams(const Settings& settings) {
  constexpr size_t kInputs = 1021;  // used in turn, and far more than any cache holds
  const size_t count = settings.count();
  const size_t items = settings.repeats;
  const Client first = settings.Connect();
  const HostArray inputs(settings, first, kInputs * count, 1);
  const HostArray outputs(settings, first, std::max(items, kInputs) * count, 2);
  float k = 1;
  for (const std::string path : {"ring", "direct"}) {
    Settings own = settings;
    own.path = path;
    const Client client = own.Connect();
    const std::span bulk = (*outputs).first(kInputs * count);
    std::vector<double> seconds =
        Time(5, [&] { CHECK_OK(client.Evaluate(kScale, {{"x", *inputs}, {"k", k}}, bulk)); });
    VerifyScaled(*inputs, k, bulk);
    for (double& one : seconds) one /= kInputs;
    Print(path + "_bulk", seconds);

    k *= 2;
    size_t taken = 0;
    double early_peak = 0;
    const auto next = [&]() -> std::optional<Item> {
      if (taken == items) return std::nullopt;
      const size_t i = taken++;
      return Item{{{"x", (*inputs).subspan(i % kInputs * count, count)}},
                  (*outputs).subspan(i * count, count)};
    };
    const Stopwatch watch;
    CHECK_OK(client.Map(kScale, {{"k", k}}, next, [&](const ItemResult& result) {
      if (result.index == items / 10) {
        early_peak = PeakMib("self");
        Print(path + "_daemon_early", {PeakMib(settings.daemon_pid)});
      }
      return absl::OkStatus();
    }));
    Print(path + "_stream", {absl::ToDoubleSeconds(watch.elapsed()) / static_cast<double>(items)});
    const double arrays =
        static_cast<double>((*inputs).size_bytes() + (*outputs).size_bytes()) / kMiB;
    Print(path + "_client_early", {early_peak - arrays});
    Print(path + "_client_late", {PeakMib("self") - arrays});
    Print(path + "_daemon_late", {PeakMib(settings.daemon_pid)});
    VerifyScaled(*inputs, k, (*outputs).first(items * count));
    k *= 2;
  }
}

}  // namespace gpuferry::bench
