#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "client/cpp/src/session.h"

namespace gpuferry {

// Transfers in striped gRPC streams, whatever the session's transport.
absl::Status StreamTo(Session& session, Operation& operation, std::span<const std::byte> from,
                      const std::string& id, uint64_t offset);
absl::Status StreamFrom(Session& session, Operation& operation, const std::string& id,
                        uint64_t offset, std::span<std::byte> to);

}  // namespace gpuferry
