#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "prometheus/counter.h"
#include "prometheus/histogram.h"
#include "prometheus/registry.h"

#include "server/engine/quota/account.h"
#include "server/rpc/call_metadata.h"

namespace gpuferry::server {

// Counts and logs the calls that have ended. Thread-safe.
class CallLog {
 public:
  struct Entry {
    std::string_view method;  // without its service
    const Account* account;   // null if the call was not admitted
    const absl::Status& status;
    absl::Duration time;
    uint64_t bytes_in;
    uint64_t bytes_out;
  };

  CallLog();

  void Record(const CallMetadata& call, const Entry& entry);

  const prometheus::Registry& registry() const { return registry_; }
  // Of messages.
  uint64_t bytes_in() const { return bytes_in_; }
  uint64_t bytes_out() const { return bytes_out_; }

 private:
  struct Method {
    prometheus::Counter& successes;
    prometheus::Histogram& seconds;
  };

  prometheus::Counter& CounterOf(const std::string& method, absl::StatusCode code);

  prometheus::Registry registry_;
  prometheus::Family<prometheus::Counter>& calls_;
  // Fixed at the start, so that no text of a client's becomes a label.
  std::map<std::string, Method, std::less<>> methods_;
  std::atomic<uint64_t> bytes_in_ = 0;
  std::atomic<uint64_t> bytes_out_ = 0;
};

}  // namespace gpuferry::server
