#include "server/supervise.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/log/log.h"
#include "absl/time/clock.h"

#include "gpuferry/timing.h"

namespace gpuferry::server {
namespace {

sigset_t Signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGHUP);
  return signals;
}

bool AwaitStop(Server& server, absl::Duration patience) {
  const sigset_t signals = Signals();
  const timespec timeout = absl::ToTimespec(patience);
  const int signal = sigtimedwait(&signals, nullptr, &timeout);
  if (signal == SIGHUP) {
    server.ReloadCredentials();
    LOG(INFO) << "reread the credentials on SIGHUP";
  }
  return signal == SIGTERM || signal == SIGINT;
}

}  // namespace

void BlockSignals() {
  const sigset_t signals = Signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

absl::Status Supervise(Server& server, const Device& device, absl::Duration drain_timeout) {
  while (device.health().ok() && !AwaitStop(server, absl::Milliseconds(100))) {
  }
  server.StartDraining();
  LOG(INFO) << "draining " << server.open_calls() << " calls";
  for (const Stopwatch watch; !server.IsQuiet();) {
    if (watch.elapsed() >= drain_timeout || AwaitStop(server, absl::Milliseconds(10))) {
      LOG(WARNING) << "cancelling " << server.open_calls() << " calls";
      break;
    }
  }
  return device.health();
}

void ExitSoon(int status) {
  std::thread([status] {
    absl::SleepFor(absl::Seconds(3));
    LOG(WARNING) << "exiting without waiting any longer for connections to close";
    std::_Exit(status);
  }).detach();
}

}  // namespace gpuferry::server
