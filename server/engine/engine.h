#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"

#include "server/device/device.h"
#include "server/engine/exec/bulk_scheduler.h"
#include "server/engine/exec/gpu_scheduler.h"
#include "server/engine/exec/job_counts.h"
#include "server/engine/exec/kernel_cache.h"
#include "server/engine/exec/pipeline.h"
#include "server/engine/interrupt.h"
#include "server/engine/memory/allocator.h"
#include "server/engine/memory/buffer_table.h"
#include "server/engine/memory/staging_pool.h"
#include "server/engine/meters.h"
#include "server/engine/program/session_table.h"
#include "server/engine/program/verdict.h"
#include "server/engine/quota/accounts.h"
#include "server/engine/sensors.h"

namespace gpuferry::server {

// Owns a device and everything on it that calls share. A Job does one call's work. Thread-safe.
class Engine {
 public:
  struct Options {
    uint64_t pinned_pool_bytes = 256 * kMiB;
    std::optional<uint64_t> memory_limit_bytes;  // by default, what the device can spare
    absl::Duration buffer_ttl = absl::Minutes(10);
    std::optional<uint64_t> host_memory_limit_bytes;  // by default, a quarter of the RAM
    Quota quota;                                      // of each identity
  };

  static absl::StatusOr<std::unique_ptr<Engine>> Create(std::unique_ptr<Device> device,
                                                        const Options& options);

  Device& device() { return *device_; }
  StagingPool& pool() { return *pool_; }
  LanePool& lanes() { return lanes_; }
  Allocator& allocator() { return allocator_; }
  BufferTable& buffers() { return buffers_; }
  KernelCache& kernels() { return kernels_; }
  BulkScheduler& bulk_scheduler() { return scheduler_; }
  GpuScheduler& gpu_scheduler() { return gpu_scheduler_; }
  FlagPages& flag_pages() { return flag_pages_; }
  SessionTable& sessions() { return sessions_; }
  JobCounts& jobs() { return jobs_; }
  Budget& benchmarks() { return benchmarks_; }
  Accounts& accounts() { return accounts_; }
  Meters& meters() { return meters_; }
  Sensors& sensors() { return sensors_; }

 private:
  Engine(std::unique_ptr<Device> device, std::unique_ptr<StagingPool> pool, const Options& options);

  const std::unique_ptr<Device> device_;
  const std::unique_ptr<StagingPool> pool_;
  LanePool lanes_;
  Accounts accounts_;
  Allocator allocator_;
  BufferTable buffers_;
  KernelCache kernels_{*device_};
  BulkScheduler scheduler_;
  GpuScheduler gpu_scheduler_;
  JobCounts jobs_;
  Budget benchmarks_{1};
  Meters meters_;
  Sensors sensors_;
  FlagPages flag_pages_{*device_};
  SessionTable sessions_;
};

// On whose behalf the engine works, and for how long.
struct Caller {
  // How long what it leaves in the daemon may be idle.
  absl::Duration Ttl() const { return std::max(asked_ttl, engine.buffers().ttl()); }
  BufferInfo Publish(const BufferRef& buffer, bool pending = false) const {
    buffer->ExtendTtl(asked_ttl);
    return engine.buffers().Publish(buffer, pending);
  }

  Engine& engine;
  Account& account;
  Interrupt interrupt;
  absl::Duration asked_ttl = absl::ZeroDuration();
};

}  // namespace gpuferry::server
