#include "server/janitor.h"

#include <malloc.h>

#include <chrono>
#include <condition_variable>
#include <ctime>
#include <mutex>

namespace gpuferry::server {
namespace {

constexpr std::chrono::seconds kPeriod(1);
// Probes and renewals take less of a period than this.
constexpr std::clock_t kIdleCpuTime = CLOCKS_PER_SEC / 4;
// A smaller heap stays warm for the next call.
constexpr uint64_t kKeptBytes = 32 * kMiB;

}  // namespace

void TidyUntilStopped(const std::stop_token& stop, Engine& engine) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any sleeper;
  for (std::clock_t before = std::clock();
       !sleeper.wait_for(lock, stop, kPeriod, [&] { return stop.stop_requested(); });
       before = std::clock()) {
    engine.accounts().DropIdle();
    if (std::clock() - before > kIdleCpuTime) continue;
    if (static_cast<unsigned>(mallinfo().fordblks) > kKeptBytes) malloc_trim(0);
    if (engine.device().info().backend == "cpu") engine.pool().ReleaseFreePages(kKeptBytes);
  }
}

}  // namespace gpuferry::server
