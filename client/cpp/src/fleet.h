#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"

#include "client/cpp/src/roster.h"
#include "gpuferry/array_ref.h"

namespace gpuferry {

// What decides where one of the user's calls runs, and whether it may run twice.
struct Needs {
  static Needs Home() { return {.home = true}; }
  static Needs Reading(const std::string& buffer_id) { return {.buffer_ids = {&buffer_id}}; }
  Needs Once() && {
    once = true;
    return std::move(*this);
  }
  void Read(const Input& array);
  void Write(const Output& array);
  // The output is one of the inputs, in the caller's memory.
  bool InPlace() const;

  std::vector<const std::string*> buffer_ids;
  bool home = false;
  // For a change to a buffer: a first attempt that was only delayed could land after a later call.
  bool once = false;
  std::vector<std::span<const std::byte>> inputs;
  std::span<const std::byte> output;
  uint64_t total_bytes = 0;          // for progress
  std::function<bool()> may_repeat;  // a veto, asked after a failure
};

// Gives each call to one of a client's daemons, and repeats it if that is safe. Thread-safe.
class Fleet {
 public:
  using Attempt = absl::FunctionRef<absl::Status(const std::shared_ptr<Session>&, Operation&)>;

  static absl::StatusOr<std::shared_ptr<Fleet>> Connect(const ClientOptions& options);
  // Only that daemon, and no retries.
  static std::shared_ptr<Fleet> Of(const std::shared_ptr<Session>& session);

  Fleet(std::string address, std::unique_ptr<Roster> roster, absl::Duration retry_time,
        std::string affinity);

  absl::Status Run(const Needs& needs, const CallOptions& options, Attempt attempt);

  // For a question about the daemon's state, so it comes after the queued frees.
  template <typename Response>
  absl::StatusOr<Response> Unary(const Needs& needs, const char* method,
                                 const google::protobuf::MessageLite& request,
                                 const CallOptions& options) {
    Response response;
    GF_RETURN_IF_ERROR(Run(needs, options, [&](const auto& session, Operation& operation) {
      session->keeper().AwaitFrees(options);
      return Call(session->connections(), operation, method).Unary(request, response);
    }));
    return response;
  }

  // Where new buffers go, so that one call can use them together.
  Roster::Member Home(const CallOptions& options);
  Roster& roster() { return *roster_; }
  const std::string& address() const { return address_; }
  bool retries() const { return retry_time_ > absl::ZeroDuration(); }

 private:
  using Member = Roster::Member;

  absl::StatusOr<Member> Choose(const Needs& needs, const CallOptions& options);
  absl::StatusOr<Member> OwnerOf(const std::string& id, const CallOptions& options);

  const std::string address_;
  const std::unique_ptr<Roster> roster_;
  const absl::Duration retry_time_;
  const std::string affinity_;
  std::atomic<size_t> turn_;
  std::mutex mutex_;
  std::weak_ptr<Session> home_;
};

}  // namespace gpuferry
