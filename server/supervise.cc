#include "server/supervise.h"

#include <csignal>
#include <cstdlib>
#include <thread>

#include "absl/log/log.h"
#include "absl/time/clock.h"

#include "gpuferry/timing.h"

namespace gpuferry::server {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

bool AwaitSignal(absl::Duration patience) {
  const sigset_t signals = StopSignals();
  const timespec timeout = absl::ToTimespec(patience);
  return sigtimedwait(&signals, nullptr, &timeout) > 0;
}

}  // namespace

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

absl::Status Supervise(Server& server, const Device& device, absl::Duration drain_timeout) {
  while (device.health().ok() && !AwaitSignal(absl::Milliseconds(100))) {
  }
  server.StartDraining();
  LOG(INFO) << "draining " << server.open_calls() << " calls";
  for (const Stopwatch watch; !server.IsQuiet();) {
    if (watch.elapsed() >= drain_timeout || AwaitSignal(absl::Milliseconds(10))) {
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
