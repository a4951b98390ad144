#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <random>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/src/routing/membership.h"

namespace gpuferry {

// What decides where one of the user's calls runs, and whether it may run twice.
struct RoutingHints {
  // The output is one of the inputs, in the caller's memory.
  bool InPlace() const;

  std::vector<std::string> buffer_ids;
  bool home = false;
  // For a change to a buffer: a first attempt that was only delayed could land after a later call.
  bool once = false;
  std::vector<std::span<const std::byte>> inputs;
  std::span<const std::byte> output;
  uint64_t total_bytes = 0;  // for progress
};

// Gives each call to one of a client's daemons, and repeats it if that is safe. Thread-safe.
class Router {
 public:
  explicit Router(std::unique_ptr<Membership> membership) : membership_(std::move(membership)) {}

  // Gives the Status or StatusOr of the last `attempt(DaemonConnection&, CallContext&)`.
  template <typename Attempt>
  auto Run(const RoutingHints& hints, const CallOptions& options, Attempt attempt) {
    std::invoke_result_t<Attempt, DaemonConnection&, CallContext&> result;
    const absl::Status status = Repeat(hints, options, [&](auto& daemon, CallContext& context) {
      result = attempt(daemon, context);
      return StatusOf(result);
    });
    if (!status.ok()) result = status;
    return result;
  }

  // For a question about the daemon's state, so it comes after the queued frees.
  template <typename Response>
  absl::StatusOr<Response> Ask(const RoutingHints& hints, const char* method,
                               const google::protobuf::MessageLite& request,
                               const CallOptions& options) {
    return Run(hints, options, [&](DaemonConnection& daemon, CallContext&) {
      daemon.keeper().AwaitFrees(options);
      return daemon.carrier().Ask<Response>({method}, request, options);
    });
  }

  // Where new buffers go, so that one call can use them together.
  Membership::Member Home(const CallOptions& options);
  Membership& membership() { return *membership_; }

 private:
  using Member = Membership::Member;

  static absl::Status StatusOf(const absl::Status& status) { return status; }
  template <typename T>
  static absl::Status StatusOf(const absl::StatusOr<T>& result) {
    return result.status();
  }

  absl::Status Repeat(const RoutingHints& hints, const CallOptions& options,
                      absl::FunctionRef<absl::Status(DaemonConnection&, CallContext&)> attempt);
  absl::StatusOr<Member> Choose(const RoutingHints& hints, const CallOptions& options);
  absl::StatusOr<Member> OwnerOf(const std::string& id, const CallOptions& options);

  const std::unique_ptr<Membership> membership_;
  std::atomic<size_t> turn_ = std::random_device()();
  std::mutex mutex_;
  std::weak_ptr<DaemonConnection> home_;
};

}  // namespace gpuferry
