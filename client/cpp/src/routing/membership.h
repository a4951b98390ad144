#pragma once

#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "client/cpp/src/routing/daemon_connection.h"

namespace gpuferry {

// Finds the daemons that a list of addresses stands for, and keeps track of which are up.
// Thread-safe.
class Membership {
 public:
  struct Member {
    bool up() const { return status.ok(); }

    Endpoint endpoint;
    std::shared_ptr<DaemonConnection> daemon;  // null until it has answered once
    absl::Status status = absl::UnavailableError("it has not answered yet");
    bool listed = true;  // false once its name has stopped resolving to it
  };
  using Members = std::shared_ptr<const std::vector<Member>>;

  // Fails unless a daemon answers.
  static absl::StatusOr<std::unique_ptr<Membership>> Connect(const ClientOptions& options);
  // Of that one daemon, with no time for retries.
  explicit Membership(const std::shared_ptr<DaemonConnection>& daemon);

  // The client's, with the address and the affinity filled in.
  const ClientOptions& options() const { return options_; }
  // A snapshot, in which at least one has answered.
  Members members() const;

  // Resolves the names again and greets every daemon.
  void Survey(const CallOptions& options);
  absl::Status GreetOne(const Member& member, const CallOptions& options);
  // Takes in how a call went.
  void Note(const DaemonConnection& daemon, const absl::Status& status);

 private:
  enum class Whom { kAll, kThoseDown, kUntilOneAnswers };

  explicit Membership(ClientOptions options) : options_(std::move(options)) {}

  absl::Status Start();
  CallOptions Bounded(const CallOptions& options) const;
  void ResolveNames(const CallOptions& options);
  void Update(const Address& address, const std::vector<Endpoint>& found);
  void Greet(Whom whom, const CallOptions& options);
  void Change(const std::function<void(std::vector<Member>&)>& change);
  void Watch(const std::stop_token& stop);

  // These three are fixed once it has connected.
  ClientOptions options_;
  std::vector<Address> addresses_;
  std::shared_ptr<Credentials> credentials_;
  mutable std::mutex mutex_;
  Members members_ = std::make_shared<std::vector<Member>>();
  std::jthread watcher_;
};

}  // namespace gpuferry
