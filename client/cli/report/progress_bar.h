#pragma once

#include <cstdint>
#include <string>

#include "gpuferry/options.h"

namespace gpuferry::cli {

// Draws on standard error if that is a terminal and the work is not over at once. Erases itself.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label) : label_(std::move(label)) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  // `options`, reporting to this bar.
  CallOptions Watch(CallOptions options);

 private:
  void Update(uint64_t done, uint64_t total);

  const std::string label_;
  const Stopwatch watch_;
  absl::Duration last_drawn_;
  bool visible_ = false;
};

}  // namespace gpuferry::cli
