#pragma once

#include <optional>

#include "server/rpc/acceptor.h"
#include "server/rpc/auth/security.h"
#include "server/rpc/call_info.h"
#include "server/rpc/direct/link.h"

namespace gpuferry::server {

// A client's direct connection: a greeting, and then one call after another.
class DirectConnection {
 public:
  DirectConnection(Arrival arrival, const Facilities& daemon, const Security& security)
      : place_(std::move(arrival.place)),
        link_(std::move(arrival.fd)),
        daemon_(daemon),
        security_(security) {}

  // Returns true when it has nothing to do until more bytes come, and false when it is over.
  bool Serve();
  // How long it may then wait for them.
  absl::Duration patience() const {
    return greeted_ ? absl::InfiniteDuration() : kHandshakeTimeout - age_.elapsed();
  }

  Link& link() { return link_; }

 private:
  absl::Status ServeUntilIdle();
  // These go as far as the bytes that have come allow, and say whether they are done.
  absl::StatusOr<bool> Open();
  absl::StatusOr<bool> Greet();
  absl::StatusOr<std::optional<Frame>> AwaitFrame();
  absl::Status ServeCall(const Frame& opening);
  void SayWhyAndClose(const absl::Status& why);

  const Budget::Share place_;
  Link link_;
  const Facilities& daemon_;
  const Security& security_;
  const Stopwatch age_;
  std::string preface_;
  bool shaking_hands_ = false;
  bool greeted_ = false;
};

}  // namespace gpuferry::server
