#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "absl/synchronization/mutex.h"

#include "server/device/device.h"

namespace gpuferry {

// Controls a device made by InjectFaults. Thread-safe.
class Faults {
 public:
  // Lets `calls` device calls pass and fails the next, once. With `fatal`, the device is then lost.
  void FailAfter(int64_t calls, bool fatal = false) {
    fatal_ = fatal;
    countdown_ = calls;
  }
  // Returns whether the failure had happened.
  bool Disarm() { return countdown_.exchange(-1) < 0; }

  // While the device is held, no wait for it or compilation ends, and no event looks reached.
  void Hold(bool held) {
    const absl::MutexLock lock(mutex_);
    held_ = held;
  }

  // Makes copies of exactly this size lose their last byte.
  std::atomic<uint64_t> corrupt_size = 0;
  // As a sandbox may.
  std::atomic<bool> refuse_pinning = false;

  absl::Status Next();
  absl::Status health() const;
  bool held() const;
  void BlockWhileHeld() const;

 private:
  std::atomic<int64_t> countdown_ = -1;
  std::atomic<bool> fatal_ = false;
  std::atomic<bool> lost_ = false;
  mutable absl::Mutex mutex_;
  bool held_ = false;
};

// Forwards to `device`, except where `faults` says otherwise.
std::unique_ptr<server::Device> InjectFaults(std::unique_ptr<server::Device> device,
                                             Faults& faults);

}  // namespace gpuferry
