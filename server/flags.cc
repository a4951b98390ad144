#include "server/flags.h"

#include "CLI/CLI.hpp"

#include "gpuferry/base/flags.h"
#include "gpuferry/version.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<Address> ParseTcpAddress(const std::string& text) {
  absl::StatusOr<Address> address = Address::Parse(text);
  return address.ok() && address->is_unix() ? absl::InvalidArgumentError("write HOST:PORT")
                                            : address;
}

absl::StatusOr<LogLevel> ParseLogLevel(const std::string& text) {
  if (text == "debug") return LogLevel::kDebug;
  if (text == "info") return LogLevel::kInfo;
  if (text == "warning") return LogLevel::kWarning;
  if (text == "error") return LogLevel::kError;
  return absl::InvalidArgumentError(Quote(text) + " is not debug, info, warning or error");
}

void DefineBasics(CLI::App& app, Flags& flags) {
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
  AddDuration(app, "--max-buffer-ttl", flags.server.max_buffer_ttl,
              "The most that a client may ask for instead");
  app.add_option("--max-streams", flags.server.max_streams, "The most streaming calls at a time")
      ->check(CLI::Range(1, 65536).description(""))
      ->capture_default_str();
  app.add_option("--max-connections", flags.server.max_connections,
                 "The most gRPC connections to each address, and the most direct ones")
      ->check(CLI::Range(1, 1 << 20).description(""))
      ->capture_default_str();
  app.add_flag("--no-direct", flags.no_direct, "Take only gRPC, and no direct connections");
  AddDuration(app, "--device-timeout", flags.device_timeout,
              "How long a wait for the device may take before it counts as lost [2m on a GPU]");
  AddDuration(app, "--stall-timeout", flags.server.service.stall_timeout,
              "How long a stream may stand still");
  AddDuration(app, "--drain-timeout", flags.drain_timeout,
              "How long open calls may go on after SIGTERM");
  app.add_flag("--check-config", flags.check_config,
               "Check the flags and their files, and end without opening a GPU or a port");
}

void DefineSecurity(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("SECURITY");
  Security::Options& files = flags.server.security;
  AddFile(app, "--tls-cert", files.tls_cert, "The daemon's certificate chain; turns TLS on");
  AddFile(app, "--tls-key", files.tls_key, "Its private key");
  AddFile(app, "--tls-client-ca", files.tls_client_ca,
          "Require client certificates that this CA signed");
  AddFile(app, "--token-file", files.token_file, "Require a token from these lines of NAME TOKEN");
  app.add_option("--admin", files.admins,
                 "An identity that may list and evict others; may be repeated")
      ->type_name("NAME")
      ->check(NotEmpty);
  app.add_flag("--insecure", flags.server.insecure,
               "Listen beyond this machine without both TLS and authentication");

  app.option_defaults()->group("LIMITS FOR EACH IDENTITY");
  Quota& quota = flags.engine.quota;
  AddSize(app, "--identity-memory-limit", quota.memory_bytes, "Device memory")->default_str("");
  AddSize(app, "--identity-host-memory-limit", quota.host_memory_bytes, "Host and shared memory")
      ->default_str("");
  app.add_option("--identity-max-buffers", quota.buffers, "Buffers")
      ->check(CLI::Range(1, 65536).description(""));
  app.add_option("--identity-max-calls", quota.calls, "Calls at a time")
      ->check(CLI::Range(1, 65536).description(""));
  AddFile(app, "--limits-file", files.limits_file,
          "Other limits for some, in lines like: alice memory-limit=16GiB max-calls=8");
}

void DefineMonitoring(CLI::App& app, Flags& flags) {
  app.option_defaults()->group("MONITORING");
  AddParsed(app, "--metrics-listen", flags.server.metrics_listen, ParseTcpAddress,
            "Serve /metrics over plain HTTP")
      ->type_name("HOST:PORT");
  AddParsed(app, "--health-listen", flags.server.health_listen, ParseTcpAddress,
            "Also serve gRPC health alone, without TLS")
      ->type_name("HOST:PORT");
  app.add_flag("--expose-monitoring", flags.server.expose_monitoring,
               "Those two ports are meant to be open to other machines");
  app.add_flag("--metrics-identities", flags.server.metrics_identities,
               "Add metrics for each identity, with its name");
  AddParsed(app, "--log-level", flags.log_level, ParseLogLevel, "debug logs every call")
      ->type_name("debug|info|warning|error")
      ->default_str("info");
}

void CheckTogether(const Flags& flags) {
  const Security::Options& files = flags.server.security;
  if (flags.backend == "cpu" && flags.device) {
    throw CLI::ValidationError("--device", "it selects a GPU, but --backend is cpu");
  }
  if (files.tls_cert.empty() != files.tls_key.empty()) {
    throw CLI::ValidationError("--tls-cert and --tls-key go together");
  }
  if (!files.tls_client_ca.empty() && !files.encrypts()) {
    throw CLI::ValidationError("--tls-client-ca needs --tls-cert and --tls-key");
  }
  if (!files.authenticates() && (!files.admins.empty() || !files.limits_file.empty())) {
    throw CLI::ValidationError(files.admins.empty() ? "--limits-file" : "--admin",
                               "callers have names only with --token-file or --tls-client-ca");
  }
  if (flags.server.metrics_identities && !flags.server.metrics_listen) {
    throw CLI::ValidationError("--metrics-identities needs --metrics-listen");
  }
}

}  // namespace

std::optional<int> ReadFlags(int argc, char** argv, Flags& flags) {
  CLI::App app("Serves one GPU over gRPC.", "gpuferryd");
  DefineBasics(app, flags);
  DefineSecurity(app, flags);
  DefineMonitoring(app, flags);
  app.footer(
      "Each flag has a variable, such as GPUFERRY_MEMORY_LIMIT for --memory-limit. A flag wins.\n\n"
      "Examples:\n"
      "  gpuferryd\n"
      "  gpuferryd --backend cuda --device 1 --memory-limit 16GiB\n"
      "  gpuferryd --listen 127.0.0.1:7455 --listen unix:/run/gpuferry/gpuferry.sock\n"
      "  gpuferryd --listen 0.0.0.0:7455 --tls-cert tls.crt --tls-key tls.key --token-file tokens");
  app.get_formatter()->enable_footer_formatting(false);
  app.callback([&] {
    for (CLI::Option* option : app.get_options()) {
      if (option != app.get_help_ptr() && option != app.get_version_ptr())
        SetFromEnvironment(*option, "GPUFERRY_");
    }
    CheckTogether(flags);
    flags.server.service.accepts_direct = !flags.no_direct;
  });
  return ParseCommandLine(app, argc, argv);
}

}  // namespace gpuferry::server
