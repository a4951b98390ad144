#pragma once

#include <span>

#include "server/rpc/method_table.h"

namespace gpuferry::server {

// gRPC's own reflection service cannot be made to ask for a token, so the daemon serves it itself.
std::span<const Method> ReflectionMethods();

}  // namespace gpuferry::server
