#pragma once

#include <chrono>
#include <string>

#include "absl/time/time.h"

namespace gpuferry {

// Where a call's time went in the daemon. gpuferry.v1.Timing describes the fields.
struct Timing {
  std::string backend;
  absl::Duration total;
  absl::Duration wait;
  absl::Duration network;
  absl::Duration staging;
  absl::Duration copy_in;
  absl::Duration kernel;
  absl::Duration copy_out;
  absl::Duration compile;
};

// Time since construction, on a clock that never jumps.
class Stopwatch {
 public:
  absl::Duration elapsed() const {
    return absl::FromChrono(std::chrono::steady_clock::now() - start_);
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace gpuferry
