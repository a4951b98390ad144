#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

namespace gpuferry::server {

// Counts work on the device, so that a benchmark can tell whether it had company. Thread-safe.
class JobCounts {
 public:
  struct End {
    void operator()(JobCounts* counts) const { ++counts->ended_; }
  };
  using Open = std::unique_ptr<JobCounts, End>;

  Open Start() {
    ++started_;
    return Open(this);
  }

  uint64_t started() const { return started_; }
  uint64_t ended() const { return ended_; }

 private:
  std::atomic<uint64_t> started_ = 0;
  std::atomic<uint64_t> ended_ = 0;
};

}  // namespace gpuferry::server
