#include "client/cpp/src/connections.h"

#include <algorithm>

#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

namespace gpuferry {

Connections::Connections(const Address& address, int count, bool busy_wait)
    : address_(address.ToString()), busy_wait_(busy_wait), calls_(count) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportArguments()) arguments.SetInt(name, value);
  // Otherwise all channels share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's retries would keep sent messages, which refer to the caller's memory.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  if (address.IsLocal()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Without a scheme, gRPC would take a host called "unix" or "xds" for one.
  const std::string target = (address.is_unix() ? "" : "dns:///") + address.ToUri();
  for (int i = 0; i < count; ++i) {
    channels_.push_back(
        grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
  }
}

Connections::Lease Connections::Take() {
  const std::lock_guard lock(mutex_);
  const auto calls = std::ranges::min_element(calls_);
  ++*calls;
  return {&channels_[calls - calls_.begin()], [this, calls](auto*) {
            const std::lock_guard done(mutex_);
            --*calls;
          }};
}

}  // namespace gpuferry
