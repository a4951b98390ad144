#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"

#include "server/engine/engine.h"
#include "server/rpc/call_metadata.h"

namespace gpuferry::server {

class Security;

// Decides whether a call may start, and counts those that have. Every call but health passes
// through here. Thread-safe.
class Admission {
 public:
  static constexpr int kMaxUnaryCalls = 1024;

  enum Kind {
    kUnary,
    kStream,
    // A stream that holds up a drain only while it serves a request; see AdmitRequest.
    kSession,
    // Ends at once, and must work for an identity that is at its limit of calls.
    kHousekeeping,
    // Tools keep it open beside their call, so it takes no room from one and holds up no drain.
    kReflection,
  };

  // Held for the length of a call.
  struct Pass {
    std::shared_ptr<Account> account;
    Budget::Share call;
    Budget::Share account_call;
    Budget::Share of_its_kind;
    absl::Duration asked_ttl;
    // As they were when it was last found good.
    uint64_t evictions = 0;
    uint64_t token_generation = 0;
  };

  Admission(Engine& engine, const Security& security, uint32_t max_streams, absl::Duration max_ttl)
      : engine_(engine),
        security_(security),
        max_ttl_(std::max(max_ttl, engine.buffers().ttl())),
        streams_(max_streams) {}

  absl::StatusOr<Pass> Admit(CallMetadata& call, Kind kind);

  // Errors once the call's identity has been evicted; and once its token has been revoked.
  static absl::Status CheckEviction(const Pass& pass);
  absl::Status CheckToken(const CallMetadata& call, Pass& pass) const;
  bool HasToken(const Account& account) const;
  bool IsAdmin(const Account& account) const;

  // Held while a kSession call works.
  absl::StatusOr<Budget::Share> AdmitRequest();

  // Refuses new work from now on.
  void Close() { closed_ = true; }
  bool serving() const { return !closed_ && engine_.device().health().ok(); }

  uint64_t open_calls() const { return calls_.used(); }
  // No call is open, and no series seems to be between two calls.
  bool IsQuiet() const;
  const Budget& streams() const { return streams_; }
  absl::Duration max_ttl() const { return max_ttl_; }

 private:
  absl::StatusOr<absl::Duration> AskedTtl(const CallMetadata& call) const;

  Engine& engine_;
  const Security& security_;
  const absl::Duration max_ttl_;
  Budget calls_{Quota::kNone};
  Budget unary_calls_{kMaxUnaryCalls};
  Budget streams_;
  Budget reflections_{256};
  std::atomic<bool> closed_ = false;
  std::atomic<std::chrono::steady_clock::time_point> busy_until_;
};

}  // namespace gpuferry::server
