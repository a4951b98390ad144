#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include "CLI/CLI.hpp"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log.h"

#include "gpuferry/flags.h"
#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"
#include "gpuferry/version.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_device.h"
#include "server/supervise.h"

namespace gpuferry::server {
namespace {

struct Flags {
  std::string backend = "auto";
  std::optional<int> device;
  absl::Duration drain_timeout = absl::Seconds(10);
  Engine::Options engine;
  Server::Options server = {.listen = {*Address::Parse(kDefaultAddress)}};
};

void DefineFlags(CLI::App& app, Flags& flags) {
  app.set_version_flag("--version", kVersion);
  app.add_option_function<std::vector<std::string>>(
         "--listen",
         [&flags](const std::vector<std::string>& texts) {
           flags.server.listen.clear();
           for (const std::string& text : texts) {
             flags.server.listen.push_back(ValueOrUsageError("--listen", Address::Parse(text)));
           }
         },
         "Where to listen; may be repeated. Port 0 picks a free one")
      ->type_name("HOST:PORT|unix:PATH")
      ->default_str(kDefaultAddress);
  app.add_option("--shared-socket", flags.server.shared_sockets,
                 "Where else to offer shared memory, for clients in other containers")
      ->type_name("PATH");
  app.add_option("--backend", flags.backend, "auto takes the CPU if there is no usable GPU")
      ->check(CLI::IsMember({"auto", "cuda", "cpu"}))
      ->capture_default_str();
  app.add_option("--device", flags.device, "The GPU's number. If given, that GPU is required")
      ->check(CLI::Range(0, 1023).description(""));
  AddSize(app, "--pinned-pool", flags.engine.pinned_pool_bytes, "Pinned memory for staging");
  AddSize(app, "--memory-limit", flags.engine.memory_limit_bytes,
          "Device memory for buffers [90% of what is free]");
  AddSize(app, "--host-memory-limit", flags.engine.host_memory_limit_bytes,
          "For host and shared buffers, and benchmarks [a quarter of the RAM]");
  AddDuration(app, "--buffer-ttl", flags.engine.buffer_ttl, "How long an idle buffer lives");
  app.add_option("--max-streams", flags.server.max_streams, "The most streaming calls at a time")
      ->check(CLI::Range(1, 65536).description(""))
      ->capture_default_str();
  AddDuration(app, "--stall-timeout", flags.server.service.stall_timeout,
              "How long a stream may stand still");
  AddDuration(app, "--drain-timeout", flags.drain_timeout,
              "How long open calls may go on after SIGTERM");
  app.add_flag("--insecure", flags.server.insecure, "Allow listening beyond this machine");
  app.footer(
      "Examples:\n"
      "  gpuferryd\n"
      "  gpuferryd --backend cuda --device 1 --memory-limit 16GiB\n"
      "  gpuferryd --listen 127.0.0.1:7455 --listen unix:/run/gpuferry/gpuferry.sock");
  app.get_formatter()->enable_footer_formatting(false);
  app.callback([&flags] {
    if (flags.backend == "cpu" && flags.device) {
      throw CLI::ValidationError("--device", "it selects a GPU, but --backend is cpu");
    }
  });
}

absl::StatusOr<std::unique_ptr<Device>> OpenDevice(const Flags& flags,
                                                   std::string& fallback_reason) {
  if (flags.backend == "cpu") return OpenCpuDevice();
  absl::StatusOr<std::unique_ptr<Device>> gpu = OpenCudaDevice(flags.device.value_or(0));
  if (gpu.ok()) return gpu;
  if (flags.backend == "cuda" || flags.device) return Annotate(gpu.status(), "cannot use the GPU");
  fallback_reason = gpu.status().message();
  LOG(WARNING) << "computing on the CPU, not a GPU: " << fallback_reason;
  return OpenCpuDevice();
}

// Each client takes up to nine descriptors, and the usual soft limit is only 1024.
void RaiseDescriptorLimit() {
  if (rlimit limit{}; getrlimit(RLIMIT_NOFILE, &limit) == 0) {
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
  }
}

// Returns the exit status, or why the daemon could not start.
absl::StatusOr<int> Run(Flags flags) {
  RaiseDescriptorLimit();
  GF_ASSIGN_OR_RETURN(auto device, OpenDevice(flags, flags.server.service.fallback_reason));
  GF_ASSIGN_OR_RETURN(const auto engine, Engine::Create(std::move(device), flags.engine));
  GF_ASSIGN_OR_RETURN(const auto server, Server::Start(*engine, flags.server));
  const DeviceInfo& info = engine->device().info();
  LOG(INFO) << "gpuferryd " << kVersion << " on " << info.backend << " (" << info.name
            << "), memory limit " << FormatBytes(engine->allocator().device_budget().limit());
  for (const Address& address : server->addresses()) {
    LOG(INFO) << "listening on " << address.ToString();
  }
  absl::Status health = Supervise(*server, engine->device(), flags.drain_timeout);
  LOG_IF(ERROR, !health.ok()) << health.message();
  ExitSoon(health.ok() ? 0 : 1);
  return health.ok() ? 0 : 1;
}

}  // namespace
}  // namespace gpuferry::server

int main(int argc, char** argv) try {
  gpuferry::TuneProcessForTransfers();
  gpuferry::server::BlockStopSignals();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // Shared memory is a file too.
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kInfo);

  gpuferry::server::Flags flags;
  CLI::App app("Serves one GPU over gRPC.", "gpuferryd");
  gpuferry::server::DefineFlags(app, flags);
  if (const auto exit_status = gpuferry::ParseCommandLine(app, argc, argv)) return *exit_status;

  const absl::StatusOr<int> outcome = gpuferry::server::Run(std::move(flags));
  LOG_IF(ERROR, !outcome.ok()) << outcome.status().message();
  return outcome.value_or(1);
} catch (const std::exception& error) {
  std::cerr << "gpuferryd: " << error.what() << '\n';
  return 1;
}
