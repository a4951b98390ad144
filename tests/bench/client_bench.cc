// Times the product through its C++ client, for run.py. Every output is verified.

#include <map>

#include "CLI/CLI.hpp"
#include "absl/log/check.h"

#include "gpuferry/client.h"
#include "gpuferry/flags.h"
#include "gpuferry/transport.h"
#include "tests/bench/harness.h"
#include "tests/bench/raw_tcp.h"

namespace gpuferry::bench {
namespace {

struct Settings {
  size_t count() const { return bytes / sizeof(float); }
  Client Connect() const { return Client::Connect(client).value(); }

  ClientOptions client;
  uint64_t bytes = 256 * kMiB;
  int repeats = 7;
};

struct Arrays {
  explicit Arrays(size_t count)
      : a(RandomFloats(count, 1)),
        b(RandomFloats(count, 2)),
        c(RandomFloats(count, 3)),
        out(count) {}
  void Verify() const { VerifyFma(a, b, c, out); }

  std::vector<float> a, b, c, out;
};

void Transfers(const Settings& settings) {
  const Client client = settings.Connect();
  const std::vector<float> from = RandomFloats(settings.count(), 1);
  std::vector<float> to(from.size());
  const Buffer buffer = client.CreateBuffer(Input(from).spec).value();
  Print("upload", Time(settings.repeats, [&] { CHECK_OK(client.UploadInto(from, buffer)); }));
  Print("download", Time(settings.repeats, [&] { CHECK_OK(client.Download(buffer, to)); }));
  VerifyEqual(from, to);
}

void HostFma(const Settings& settings) {
  const Client client = settings.Connect();
  Arrays x(settings.count());
  Print("fma",
        Time(settings.repeats, [&] { CHECK_OK(client.FusedMultiplyAdd(x.a, x.b, x.c, x.out)); }));
  x.Verify();
  const std::array buffers = {client.Upload(x.a).value(), client.Upload(x.b).value(),
                              client.Upload(x.c).value()};
  Print("inputs", Time(settings.repeats, [&] {
          CHECK_OK(client.UploadInto(x.a, buffers[0]));
          CHECK_OK(client.UploadInto(x.b, buffers[1]));
          CHECK_OK(client.UploadInto(x.c, buffers[2]));
        }));
}

void ResidentFma(const Settings& settings) {
  const Client client = settings.Connect();
  Arrays x(settings.count());
  const Buffer a = client.Upload(x.a).value();
  const Buffer b = client.Upload(x.b).value();
  const Buffer c = client.Upload(x.c).value();
  const Buffer out = client.CreateBuffer(a.info().spec).value();
  std::vector<double> kernel;
  Print("call", Time(settings.repeats, [&] {
          Report report;
          CHECK_OK(client.FusedMultiplyAdd(a, b, c, out, {.report = &report}));
          kernel.push_back(absl::ToDoubleSeconds(report.timing.kernel));
        }));
  Print("kernel", {kernel.end() - settings.repeats, kernel.end()});
  CHECK_OK(client.Download(out, x.out));
  x.Verify();
}

void SmallCalls(const Settings& settings) {
  const Client client = settings.Connect();
  Arrays x(1000);
  const Buffer buffer = client.CreateBuffer({Dtype::kUint8, {0}}).value();
  Print("empty", Time(settings.repeats, [&] { CHECK_OK(client.RenewBuffer(buffer.id())); }));
  Print("fma",
        Time(settings.repeats, [&] { CHECK_OK(client.FusedMultiplyAdd(x.a, x.b, x.c, x.out)); }));
  x.Verify();
}

void RawTcp(const Settings& settings) {
  MeasureRawTcp(settings.count(), settings.client.connections, settings.repeats);
}

int Main(int argc, char** argv) {
  const std::map<std::string, void (*)(const Settings&)> cases = {{"transfers", Transfers},
                                                                  {"fma", HostFma},
                                                                  {"resident", ResidentFma},
                                                                  {"small", SmallCalls},
                                                                  {"raw-tcp", RawTcp}};
  Settings settings;
  std::string name;
  CLI::App app;
  app.add_option("case", name)->required()->check(CLI::IsMember(cases));
  app.add_option("--server", settings.client.address);
  app.add_option("--connections", settings.client.connections);
  app.add_option("--repeats", settings.repeats);
  AddSize(app, "--bytes", settings.bytes, "Of each array");
  if (const auto exit_status = ParseCommandLine(app, argc, argv)) return *exit_status;
  cases.at(name)(settings);
  return 0;
}

}  // namespace
}  // namespace gpuferry::bench

int main(int argc, char** argv) try {
  gpuferry::TuneProcessForTransfers();
  return gpuferry::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
