#include "client/cli/shell.h"

#include <sys/utsname.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <thread>

#include "absl/time/clock.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/address.h"

namespace gpuferry::cli {

absl::StatusOr<Client> Shell::Connect() const { return Client::Connect(Options()); }

Client Shell::HomeOf(const Client& all) const {
  return all.daemons().size() == 1 ? all
                                   : all.Home(call);  // A lone one keeps the name it was given.
}

absl::StatusOr<Client> Shell::ConnectToHome() const {
  GF_ASSIGN_OR_RETURN(const Client all, Connect());
  return HomeOf(all);
}

ClientOptions Shell::Options() const {
  ClientOptions options = client;
  // So that one host's commands put their buffers on one daemon.
  if (utsname system{}; uname(&system) == 0) options.affinity = system.nodename;
  options.connect_timeout =
      std::clamp(absl::Ceil(call.deadline - absl::Now(), absl::Milliseconds(1)),
                 absl::ZeroDuration(), options.connect_timeout);
  return options;
}

void Shell::NoteFallback(const Report& report) const {
  const auto address =
      Address::ParseList(client.address.empty() ? DefaultAddress() : client.address);
  if (report.fallback_reason.empty() || !address.ok() ||
      !std::ranges::all_of(*address, &Address::IsLocal))
    return;
  std::cerr << "gpuferry: used " << (report.carrier == "grpc" ? "gRPC" : "a direct connection")
            << ", not shared memory: " << report.fallback_reason << '\n';
}

std::stop_token StartWatchdog(absl::Time deadline) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Blocking it would undo nohup.
  if (struct sigaction hangup{};
      sigaction(SIGHUP, nullptr, &hangup) == 0 && hangup.sa_handler != SIG_IGN) {
    sigaddset(&signals, SIGHUP);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::stop_source source;
  std::thread([signals, source, deadline]() mutable {
    const auto signalled = [&](absl::Time until) {
      const timespec patience =
          absl::ToTimespec(std::clamp(until - absl::Now(), absl::ZeroDuration(), absl::Hours(1)));
      return sigtimedwait(&signals, nullptr, &patience) > 0;
    };
    while (absl::Now() < deadline && !source.stop_requested()) {
      if (signalled(deadline)) source.request_stop();
    }
    signalled(std::min(absl::Now() + absl::Seconds(3), deadline + absl::Milliseconds(500)));
    std::fputs(
        source.stop_requested() ? "gpuferry: interrupted\n" : "gpuferry: the deadline passed\n",
        stderr);
    std::_Exit(1);
  }).detach();
  return source.get_token();
}

}  // namespace gpuferry::cli
