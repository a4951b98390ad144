#pragma once

#include <memory>
#include <string>

#include "client/cpp/src/transport/call_context.h"
#include "client/cpp/src/transport/credentials.h"
#include "client/cpp/src/transport/endpoint.h"
#include "gpuferry/wire/direct/frame_socket.h"

namespace gpuferry {

// How often a wait looks at its call's limits.
inline constexpr absl::Duration kCheckPeriod = absl::Milliseconds(20);

struct Dialled {
  std::unique_ptr<FrameSocket> connection;
  std::string instance_id;
};

// Connects and greets. UNAVAILABLE means that nothing listens there, and FAILED_PRECONDITION that
// something does but has not answered as a daemon within `patience`.
absl::StatusOr<Dialled> Dial(const Endpoint& endpoint, Credentials& credentials,
                             const CallContext& context, absl::Duration patience);

}  // namespace gpuferry
