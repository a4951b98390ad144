#include <sys/resource.h>

#include <csignal>
#include <iostream>
#include <set>
#include <thread>

#include "absl/log/log.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/version.h"
#include "gpuferry/wire/address.h"
#include "gpuferry/wire/transport.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_device.h"
#include "server/device/watchdog.h"
#include "server/flags.h"
#include "server/janitor.h"
#include "server/rpc/listen.h"
#include "server/supervise.h"

namespace gpuferry::server {
namespace {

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

absl::Status CheckAddressesDiffer(const Server::Options& options) {
  std::vector<std::optional<Address>> all = {options.metrics_listen, options.health_listen};
  all.insert(all.end(), options.listen.begin(), options.listen.end());
  std::set<std::string> seen;
  for (const std::optional<Address>& address : all) {
    if (address && (address->is_unix() || address->port != 0) &&
        !seen.insert(address->ToString()).second)
      return absl::InvalidArgumentError(address->ToString() + " is given twice to listen on");
  }
  return absl::OkStatus();
}

absl::Status CheckSocketFolders(const Server::Options& options) {
  std::vector<std::string> paths = options.shared_sockets;
  for (const Address& address : options.listen) {
    if (address.is_unix()) paths.push_back(address.path);
  }
  for (const std::string& path : paths)
    GF_RETURN_IF_ERROR(Annotate(CheckSocketFolder(path), "cannot listen on unix:" + path));
  return absl::OkStatus();
}

absl::StatusOr<int> CheckConfig(const Flags& flags) {
  GF_RETURN_IF_ERROR(CheckSocketFolders(flags.server));
  GF_RETURN_IF_ERROR(CheckAddressesDiffer(flags.server));
  GF_RETURN_IF_ERROR(StagingPool::CheckSize(flags.engine.pinned_pool_bytes));
  GF_RETURN_IF_ERROR(Server::CheckExposure(flags.server));
  Accounts accounts(flags.engine.quota);
  GF_RETURN_IF_ERROR(Security::Load(flags.server.security, accounts).status());
  std::cout << "the configuration is valid\n";
  return 0;
}

// Returns the exit status, or why the daemon could not start.
absl::StatusOr<int> Run(Flags flags) {
  RaiseDescriptorLimit();
  GF_ASSIGN_OR_RETURN(auto device, OpenDevice(flags, flags.server.service.fallback_reason));
  // A step on a busy CPU can take any time, and does end.
  if (!flags.device_timeout && device->info().backend != "cpu")
    flags.device_timeout = absl::Minutes(2);
  if (flags.device_timeout) device = WithWatchdog(std::move(device), *flags.device_timeout);
  GF_ASSIGN_OR_RETURN(const auto engine, Engine::Create(std::move(device), flags.engine));
  GF_ASSIGN_OR_RETURN(const auto server, Server::Start(*engine, flags.server));
  const std::jthread janitor(TidyUntilStopped, std::ref(*engine));
  const DeviceInfo& info = engine->device().info();
  LOG(INFO) << "gpuferryd " << kVersion << " on " << info.backend << " (" << info.name
            << "), memory limit " << FormatBytes(engine->allocator().device_budget().limit());
  if (const auto address = server->metrics_address())
    LOG(INFO) << "serving metrics on " << address->ToString();
  if (const auto& address = server->health_address())
    LOG(INFO) << "serving health on " << address->ToString();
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
  gpuferry::server::BlockSignals();
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // Shared memory is a file too.

  gpuferry::server::Flags flags;
  if (const auto exit_status = gpuferry::server::ReadFlags(argc, argv, flags)) return *exit_status;
  gpuferry::server::StartLogging(flags.log_level);
  gpuferry::KeepGrpcUntilExit();
  const absl::StatusOr<int> outcome = flags.check_config ? gpuferry::server::CheckConfig(flags)
                                                         : gpuferry::server::Run(std::move(flags));
  LOG_IF(ERROR, !outcome.ok()) << outcome.status().message();
  return outcome.value_or(1);
} catch (const std::exception& error) {
  std::cerr << "gpuferryd: " << error.what() << '\n';
  return 1;
}
