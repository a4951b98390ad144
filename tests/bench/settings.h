#pragma once

// What the cases of client_bench are given.

#include <memory>
#include <span>

#include "absl/log/check.h"

#include "gpuferry/client.h"
#include "tests/bench/harness.h"

namespace gpuferry::bench {

struct Settings {
  size_t count() const { return bytes / sizeof(float); }

  Client Connect() const {
    ClientOptions options = client;
    options.connect_timeout = absl::Seconds(30);
    if (path == "grpc") options.transport = Transport::kGrpc;
    if (path == "direct") options.transport = Transport::kDirect;
    if (path == "ring" || path == "shared") options.transport = Transport::kShared;
    return Client::Connect(options).value();
  }

  ClientOptions client;
  std::string path = "direct";  // or "grpc", "ring", "shared", or "auto" for ordinary memory
  uint64_t bytes = 256 * kMiB;
  int repeats = 7;
  std::string daemon_pid;
};

// Random floats in the client: shared if that is the path to measure, and otherwise ordinary.
class HostArray {
 public:
  HostArray(const Settings& settings, const Client& client, size_t count, uint64_t seed) {
    if (settings.path == "shared") {
      shared_ = client.CreateBuffer({Dtype::kFloat32, {count}}, MemoryKind::kShared).value();
      values_ = shared_.values<float>();
    } else {
      ordinary_ = std::make_unique_for_overwrite<float[]>(count);
      values_ = {ordinary_.get(), count};
    }
    FillRandom(values_, seed);
  }

  std::span<float> operator*() const { return values_; }

 private:
  Buffer shared_;
  std::unique_ptr<float[]> ordinary_;
  std::span<float> values_;
};

// Prints the time of each call, and of its kernels alone.
template <typename Body>
void TimeOnDevice(const std::string& name, int repeats, Body body) {
  std::vector<double> kernel;
  Print(name + "_call", Time(repeats, [&] {
          Report report;
          body(CallOptions{.report = &report});
          kernel.push_back(absl::ToDoubleSeconds(report.timing.kernel));
        }));
  Print(name + "_kernel", {kernel.end() - repeats, kernel.end()});
}

}  // namespace gpuferry::bench
