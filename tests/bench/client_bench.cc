// Times the product through its C++ client, for run.py. Every output is verified.

#include <atomic>
#include <iostream>
#include <map>

#include "CLI/CLI.hpp"

#include "gpuferry/base/flags.h"
#include "gpuferry/wire/address.h"
#include "gpuferry/wire/transport.h"
#include "tests/bench/expression_cases.h"
#include "tests/bench/raw_tcp.h"
#include "tests/bench/settings.h"
#include "tests/support/delay_relay.h"

namespace gpuferry::bench {
namespace {

struct Arrays {
  Arrays(const Settings& settings, const Client& client, size_t count)
      : a(settings, client, count, 1),
        b(settings, client, count, 2),
        c(settings, client, count, 3),
        out(settings, client, count, 4) {}
  void Fma(const Client& client, const CallOptions& options = {}) const {
    CHECK_OK(client.FusedMultiplyAdd(*a, *b, *c, *out, options));
  }
  void Verify() const { VerifyFma(*a, *b, *c, *out); }

  HostArray a, b, c, out;
};

void Transfers(const Settings& settings) {
  const Client client = settings.Connect();
  const HostArray from(settings, client, settings.count(), 1);
  const HostArray to(settings, client, settings.count(), 2);
  const Buffer buffer = client.CreateBuffer(Input(*from).spec).value();
  Print("upload", Time(settings.repeats, [&] { CHECK_OK(client.UploadInto(*from, buffer)); }));
  Print("download", Time(settings.repeats, [&] { CHECK_OK(client.Download(buffer, *to)); }));
  VerifyEqual(*from, *to);
}

void HostFma(const Settings& settings) {
  const Client client = settings.Connect();
  const Arrays x(settings, client, settings.count());
  const Stopwatch watch;
  x.Fma(client);
  Print("first", {absl::ToDoubleSeconds(watch.elapsed())});
  Print("fma", Time(settings.repeats, [&] { x.Fma(client); }));
  x.Verify();
}

void ResidentFma(const Settings& settings) {
  const Client client = settings.Connect();
  const Arrays x(settings, client, settings.count());
  const Buffer a = client.Upload(*x.a).value();
  const Buffer b = client.Upload(*x.b).value();
  const Buffer c = client.Upload(*x.c).value();
  const Buffer out = client.CreateBuffer(a.info().spec).value();
  TimeOnDevice("fma", settings.repeats, [&](const CallOptions& options) {
    CHECK_OK(client.FusedMultiplyAdd(a, b, c, out, options));
  });
  CHECK_OK(client.Download(out, *x.out));
  x.Verify();
}

// In alternating rounds, since the cost of a wake-up drifts.
void SmallCalls(const Settings& settings) {
  const Client client = settings.Connect();
  const Arrays x(settings, client, 1000);
  const Buffer buffer = client.CreateBuffer({Dtype::kUint8, {0}}).value();
  Report report;
  std::vector<double> daemon;
  for (int round = 0; round < 10; ++round) {
    Print("empty", Time(settings.repeats, [&] { CHECK_OK(client.RenewBuffer(buffer.id())); }));
    Print("fma", Time(settings.repeats, [&] {
            x.Fma(client, {.report = &report});
            daemon.push_back(absl::ToDoubleSeconds(report.timing.total));
          }));
    x.Verify();
    std::ranges::fill(*x.out, 0);
    Print("expression", Time(settings.repeats, [&] {
            CHECK_OK(
                client.Evaluate("fma(a, b, c)", {{"a", *x.a}, {"b", *x.b}, {"c", *x.c}}, *x.out));
          }));
    x.Verify();
  }
  Print("in_daemon", daemon);
}

// Says that it is ready, and then repeats `body` from one line of input until the next.
template <typename Body>
std::vector<double> TimeOnCue(Body body) {
  body();
  std::cout << "ready" << std::endl;  // NOLINT(performance-avoid-endl): it must leave now
  std::string line;
  std::getline(std::cin, line);
  std::atomic<bool> stop = false;
  const std::jthread listener([&] {
    std::getline(std::cin, line);
    stop = true;
  });
  std::vector<double> seconds;
  while (!stop) {
    const Stopwatch watch;
    body();
    seconds.push_back(absl::ToDoubleSeconds(watch.elapsed()));
  }
  return seconds;
}

// One of many clients.
void Load(const Settings& settings) {
  const Client client = settings.Connect();
  const HostArray from(settings, client, settings.count(), 1);
  const Buffer buffer = client.CreateBuffer(Input(*from).spec).value();
  Print("upload", TimeOnCue([&] { CHECK_OK(client.UploadInto(*from, buffer)); }));
  std::ranges::fill(*from, 0);
  CHECK_OK(client.Download(buffer, *from));
  VerifyEqual(*from, RandomFloats(settings.count(), 1));
}

// The small caller among them.
void Probe(const Settings& settings) {
  const Client client = settings.Connect();
  const Arrays x(settings, client, 1000);
  Print("fma", TimeOnCue([&] { x.Fma(client); }));
  x.Verify();
}

void RawTcp(const Settings& settings) {
  MeasureRawTcp(settings.count(), settings.client.connections, settings.repeats);
}

int Main(int argc, char** argv) {
  const std::map<std::string, void (*)(const Settings&)> cases = {
      {"transfers", Transfers},  {"fma", HostFma}, {"resident", ResidentFma},
      {"small", SmallCalls},     {"load", Load},   {"expressions", ResidentExpressions},
      {"streams", ArrayStreams}, {"probe", Probe}, {"raw-tcp", RawTcp}};
  Settings settings;
  std::string name;
  std::optional<int> delay_ms;
  CLI::App app;
  app.add_option("case", name)->required()->check(CLI::IsMember(cases));
  app.add_option("--server", settings.client.address);
  app.add_option("--connections", settings.client.connections);
  app.add_option("--path", settings.path);
  app.add_option("--delay-ms", delay_ms, "Go through a relay with this delay each way");
  app.add_flag("!--no-busy-wait", settings.client.busy_wait);
  app.add_option("--daemon-pid", settings.daemon_pid);
  app.add_option("--repeats", settings.repeats);
  AddSize(app, "--bytes", settings.bytes, "Of each array");
  if (const auto exit_status = ParseCommandLine(app, argc, argv)) return *exit_status;
  std::optional<DelayRelay> relay;
  if (delay_ms) {
    relay.emplace(Address::Parse(settings.client.address)->port,
                  std::chrono::milliseconds(*delay_ms));
    settings.client.address = relay->address();
  }
  cases.at(name)(settings);
  return 0;
}

}  // namespace
}  // namespace gpuferry::bench

int main(int argc, char** argv) try {
  gpuferry::TuneProcessForTransfers();
  gpuferry::KeepGrpcUntilExit();
  return gpuferry::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
