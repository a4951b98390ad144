#include "client/cpp/src/renewer.h"

#include <algorithm>
#include <condition_variable>

#include "absl/time/clock.h"

#include "client/cpp/src/call.h"

namespace gpuferry {

void Renewer::Add(const std::string& id) {
  const std::lock_guard lock(mutex_);
  ids_.insert(id);
  if (!thread_.joinable())
    thread_ = std::jthread([this](const std::stop_token& stop) { Run(stop); });
}

void Renewer::Remove(const std::string& id) {
  const std::lock_guard lock(mutex_);
  ids_.erase(id);
}

void Renewer::Run(const std::stop_token& stop) {
  std::condition_variable_any sleeper;
  while (true) {
    // Several renewals can fail before a buffer is lost.
    const absl::Duration period = std::clamp(ttl_ / 5, absl::Milliseconds(1), absl::Minutes(1));
    v1::RenewBuffersRequest request;
    {
      std::unique_lock lock(mutex_);
      sleeper.wait_for(lock, stop, absl::ToChronoMicroseconds(period), [] { return false; });
      if (stop.stop_requested()) return;
      request.mutable_buffer_ids()->Assign(ids_.begin(), ids_.end());
    }
    if (request.buffer_ids().empty()) continue;
    const CallOptions options = {.deadline = absl::Now() + absl::Seconds(10), .stop = stop};
    Operation operation(options);
    v1::RenewBuffersResponse response;
    if (Call(connections_, operation, "RenewBuffers").Unary(request, response).ok()) {
      ttl_ = absl::Milliseconds(response.expires_in_ms());
      for (const std::string& id : response.missing_buffer_ids()) Remove(id);
    }
  }
}

}  // namespace gpuferry
