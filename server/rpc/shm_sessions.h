#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/engine.h"

namespace gpuferry::server {

// The clients on this host that share memory with the daemon, as calls see them. Thread-safe.
class ShmSessions {
 public:
  virtual ~ShmSessions() = default;

  virtual v1::OpenLocalSessionResponse OfferSession(const Account& account) = 0;
  virtual absl::StatusOr<BufferInfo> CreateBuffer(const Caller& caller,
                                                  const std::string& session_id,
                                                  const ArraySpec& spec) = 0;
  // Publishes `buffer` as pending, to be freed if the session ends before it is complete.
  virtual absl::StatusOr<BufferInfo> PublishPending(const BufferRef& buffer,
                                                    const std::string& session_id) = 0;
  // Closes the descriptor of a freed buffer, if it was never fetched.
  virtual void Forget(const Account& account, const std::string& session_id,
                      const std::string& buffer_id) = 0;
  // Closes the account's sessions, as if their clients had gone.
  virtual void EndAllOf(const Account& account) = 0;
  // How many rings have called lately, this one included; see kRingHeader.
  virtual size_t CountBusyRings(std::string_view ring) = 0;
};

}  // namespace gpuferry::server
