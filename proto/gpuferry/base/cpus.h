#pragma once

#include <atomic>

#include "absl/time/time.h"

namespace gpuferry {

// How many cores this process may keep busy, by its affinity and its container's quota.
int UsableCpus();

// The right to wait by spinning. Waking a sleeping thread can take longer than a small call, above
// all in a virtual machine. At most a quarter of the cores spin, so none does on a small machine.
class SpinPermit {
 public:
  static constexpr absl::Duration kLongest = absl::Milliseconds(25);

  SpinPermit() : granted_(spinners_.fetch_add(1) < UsableCpus() / 4) {}
  SpinPermit(const SpinPermit&) = delete;
  SpinPermit& operator=(const SpinPermit&) = delete;
  ~SpinPermit() { --spinners_; }

  explicit operator bool() const { return granted_; }

 private:
  static inline std::atomic<int> spinners_ = 0;  // NOLINT(readability-identifier-naming)
  const bool granted_;
};

}  // namespace gpuferry
