#include "server/janitor.h"

#include <malloc.h>

#include <chrono>
#include <ctime>

#include "gpuferry/base/sleep.h"

namespace gpuferry::server {
namespace {

constexpr std::chrono::seconds kPeriod(1);
// Probes and renewals take less of a period than this.
constexpr std::clock_t kIdleCpuTime = CLOCKS_PER_SEC / 4;
// A smaller heap stays warm for the next call.
constexpr uint64_t kKeptBytes = 32 * kMiB;

}  // namespace

void TidyUntilStopped(const std::stop_token& stop, Engine& engine) {
  for (std::clock_t before = std::clock(); SleepUnlessStopped(stop, kPeriod);
       before = std::clock()) {
    engine.sessions().DropExpired();
    engine.accounts().DropIdle();
    if (std::clock() - before > kIdleCpuTime) continue;
    if (static_cast<unsigned>(mallinfo().fordblks) > kKeptBytes) malloc_trim(0);
    if (engine.device().info().backend == "cpu") engine.pool().ReleaseFreePages(kKeptBytes);
  }
}

}  // namespace gpuferry::server
