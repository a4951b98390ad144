#pragma once

#include <atomic>
#include <cstdint>

#include "absl/time/time.h"

#include "gpuferry/timing.h"

namespace gpuferry::server {

// Lets a short call into the driver past the others. While other threads keep the driver busy,
// creating a stream or an event can wait for seconds, though their own calls do not. Thread-safe.
class RightOfWay {
 public:
  // Once a claim has lasted this long, other calls wait before they begin.
  static constexpr absl::Duration kPatience = absl::Milliseconds(1);
  // Something else may be holding it up, so until a claim ends they wait only for this much of each
  // period.
  static constexpr absl::Duration kLongestWait = absl::Milliseconds(50);
  static constexpr absl::Duration kPeriod = absl::Milliseconds(200);

  // Held during such a call.
  class Claim {
   public:
    explicit Claim(RightOfWay& way);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim();

   private:
    RightOfWay& way_;
  };

  // Comes before each other call.
  void GiveWay() const;

 private:
  int64_t Now() const { return absl::ToInt64Nanoseconds(clock_.elapsed()); }
  bool IsHeldUp() const;

  const Stopwatch clock_;
  std::atomic<int> claims_ = 0;
  std::atomic<int64_t> since_ = 0;  // when the first claim began, or the last one ended
};

}  // namespace gpuferry::server
