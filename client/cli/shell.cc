#include "client/cli/shell.h"

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/time/clock.h"

namespace gpuferry::cli {

absl::StatusOr<Client> Shell::Connect() const {
  ClientOptions options = client;
  options.connect_timeout =
      std::clamp(absl::Ceil(call.deadline - absl::Now(), absl::Milliseconds(1)),
                 absl::ZeroDuration(), options.connect_timeout);
  return Client::Connect(options);
}

std::stop_token StopOnSignal() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::stop_source source;
  std::thread([signals, source]() mutable {
    int signal = 0;
    sigwait(&signals, &signal);
    source.request_stop();
    const timespec patience = {.tv_sec = 3};
    sigtimedwait(&signals, nullptr, &patience);
    std::_Exit(1);
  }).detach();
  return source.get_token();
}

}  // namespace gpuferry::cli
