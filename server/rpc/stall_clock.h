#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/time/time.h"

#include "gpuferry/timing.h"

namespace gpuferry::server {

// Decides when a stream's client has stood still for too long, whichever carrier it uses.
class StallClock {
 public:
  // A message up to this size, such as the answer to an empty one, is no sign of progress.
  static constexpr size_t kTrifleBytes = 64;
  // A message that is on its way is progress at this rate or more, and for this long. The largest
  // takes less at 8 kB/s.
  static constexpr double kMinBytesPerSecond = 1000;
  static constexpr absl::Duration kLongestMessage = absl::Minutes(10);

  enum Awaited { kInput, kRoom };

  // One wait for the client.
  class Wait {
   public:
    // A wait for room has a clock of its own, and leaves that of the input running unless results
    // move.
    Wait(StallClock& clock, Awaited awaited)
        : clock_(clock), awaited_(awaited), before_(clock.still_) {
      if (awaited == kRoom) clock.still_.reset();
    }
    Wait(const Wait&) = delete;
    Wait& operator=(const Wait&) = delete;
    ~Wait() {
      if (awaited_ == kRoom && clock_.still_) clock_.still_ = before_;
      clock_.waited_ += watch_.elapsed();
    }

    absl::Duration left() {
      if (!clock_.still_) clock_.still_.emplace();
      return timeout() - std::min(clock_.still_->elapsed(), watch_.elapsed() - link_moved_at_);
    }
    bool is_over() { return left() <= absl::ZeroDuration(); }
    // How long to sleep before the next look at the link, the clock or the stream's guard.
    absl::Duration nap() {
      return std::clamp(std::min(left(), clock_.tick()), kShortestNap, kLongestNap);
    }

    // True once a tick.
    bool IsTimeToLook() {
      if (since_look_.elapsed() < clock_.tick()) return false;
      since_look_ = Stopwatch();
      return true;
    }
    void NoteLinkMoved() {
      if (watch_.elapsed() < kLongestMessage) link_moved_at_ = watch_.elapsed();
    }

    absl::Status Stalled() const {
      return absl::DeadlineExceededError(
          absl::StrCat("the stream stalled: the client ",
                       awaited_ == kInput ? "sent nothing"
                                          : "must read results while it sends, but read nothing",
                       " for ", absl::FormatDuration(timeout())));
    }

   private:
    static constexpr absl::Duration kShortestNap = absl::Milliseconds(1);
    static constexpr absl::Duration kLongestNap = absl::Milliseconds(500);

    absl::Duration timeout() const {
      return awaited_ == kInput ? clock_.input_timeout_ : clock_.timeout_;
    }

    StallClock& clock_;
    const Awaited awaited_;
    const std::optional<Stopwatch> before_;
    const Stopwatch watch_;
    Stopwatch since_look_;
    absl::Duration link_moved_at_ = -absl::InfiniteDuration();  // by `watch_`
  };

  explicit StallClock(absl::Duration timeout) : timeout_(timeout) {}

  void MarkProgress() { still_.reset(); }
  void LetClientIdle(absl::Duration patience) { input_timeout_ = patience; }

  absl::Duration timeout() const { return timeout_; }
  bool lets_client_idle() const { return input_timeout_ != timeout_; }
  absl::Duration tick() const { return std::min(absl::Seconds(5), timeout_ / 4); }
  // The sum of all waits that have ended.
  absl::Duration waited() const { return waited_; }

 private:
  const absl::Duration timeout_;
  absl::Duration input_timeout_ = timeout_;
  std::optional<Stopwatch> still_;  // from the first wait after the last progress
  absl::Duration waited_;
};

}  // namespace gpuferry::server
