#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"

#include "client/cpp/src/session.h"
#include "gpuferry/wire/address.h"

namespace gpuferry {

// Finds the daemons that a list of addresses stands for, and keeps track of which are up.
// Thread-safe.
class Roster {
 public:
  struct Member {
    bool up() const { return status.ok(); }

    Endpoint endpoint;
    std::shared_ptr<Session> session;  // null until it has answered once
    absl::Status status = absl::UnavailableError("it has not answered yet");
    bool listed = true;  // false once its name has stopped resolving to it
  };
  using Members = std::shared_ptr<const std::vector<Member>>;

  // Fails unless a daemon answers.
  static absl::StatusOr<std::unique_ptr<Roster>> Connect(std::vector<Address> addresses,
                                                         const ClientOptions& options);
  // Of that one daemon.
  explicit Roster(const std::shared_ptr<Session>& session);

  // A snapshot, in which at least one has a session.
  Members members() const;

  // Resolves the names again and greets every daemon.
  void Survey(const CallOptions& options);
  absl::Status GreetOne(const Member& member, const CallOptions& options);
  // Takes in how a call went.
  void Note(const Session& session, const absl::Status& status);

 private:
  enum class Whom { kAll, kThoseDown, kUntilOneAnswers };

  Roster(std::vector<Address> addresses, std::shared_ptr<Credentials> credentials,
         ClientOptions options);

  CallOptions Bounded(const CallOptions& options) const;
  void ResolveNames(const CallOptions& options);
  void Update(const Address& address, const std::vector<Endpoint>& found);
  void Greet(Whom whom, const CallOptions& options);
  void Change(const std::function<void(std::vector<Member>&)>& change);
  void Watch(const std::stop_token& stop);

  const std::vector<Address> addresses_;
  const std::shared_ptr<Credentials> credentials_;
  const ClientOptions options_;
  mutable std::mutex mutex_;
  Members members_;
  std::jthread watcher_;
};

}  // namespace gpuferry
