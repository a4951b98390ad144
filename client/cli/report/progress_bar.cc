#include "client/cli/report/progress_bar.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/str_format.h"

#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

constexpr absl::Duration kRedrawPeriod = absl::Milliseconds(50);
constexpr char kClearLine[] = "\r\x1b[K";
constexpr int kWidth = 24;

}  // namespace

ProgressBar::~ProgressBar() {
  if (visible_) std::cerr << kClearLine;
}

CallOptions ProgressBar::Watch(CallOptions options) {
  if (isatty(STDERR_FILENO) != 0) options.progress = std::bind_front(&ProgressBar::Update, this);
  return options;
}

void ProgressBar::Update(uint64_t done, uint64_t total) {
  const absl::Duration now = watch_.elapsed();
  if (total == 0 || now - last_drawn_ < kRedrawPeriod) return;
  last_drawn_ = now;
  visible_ = true;
  const double fraction = static_cast<double>(done) / static_cast<double>(total);
  std::cerr << absl::StrFormat("%s%s [%-*s] %3.0f%% of %s, %.2f GB/s", kClearLine, label_, kWidth,
                               std::string(static_cast<size_t>(fraction * kWidth), '='),
                               100 * fraction, FormatBytes(total),
                               static_cast<double>(done) / absl::ToDoubleNanoseconds(now));
}

}  // namespace gpuferry::cli
