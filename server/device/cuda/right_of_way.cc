#include "server/device/cuda/right_of_way.h"

#include "absl/time/clock.h"

namespace gpuferry::server {

RightOfWay::Claim::Claim(RightOfWay& way) : way_(way) {
  if (way_.claims_ == 0) way_.since_ = way_.Now();
  ++way_.claims_;
}

RightOfWay::Claim::~Claim() {
  way_.since_ = way_.Now();
  --way_.claims_;
}

void RightOfWay::GiveWay() const {
  if (claims_ == 0) return;
  for (const Stopwatch watch; IsHeldUp() && watch.elapsed() < kLongestWait;)
    absl::SleepFor(absl::Microseconds(100));
}

bool RightOfWay::IsHeldUp() const {
  if (claims_ == 0) return false;
  const absl::Duration phase = absl::Nanoseconds(Now() - since_) % kPeriod;
  return phase >= kPatience && phase < kLongestWait;
}

}  // namespace gpuferry::server
