#include "client/cpp/src/connections.h"

#include <algorithm>

#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

#include "gpuferry/wire/address.h"
#include "gpuferry/wire/transport.h"

namespace gpuferry {

Connections::Connections(Endpoint endpoint, std::shared_ptr<Credentials> credentials, int count,
                         bool busy_wait)
    : endpoint_(std::move(endpoint)),
      credentials_(std::move(credentials)),
      busy_wait_(busy_wait),
      slots_(count) {}

std::shared_ptr<grpc::Channel> Connections::Open(
    const std::shared_ptr<grpc::ChannelCredentials>& credentials) const {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportArguments()) arguments.SetInt(name, value);
  // Otherwise all channels share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's retries would keep sent messages, which refer to the caller's memory.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, this is how long connecting may take. Another daemon beats waiting 20 s.
  if (endpoint_.has_peers) arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  Address target = endpoint_.address;
  std::string name = target.is_unix() ? "localhost" : "";
  if (!endpoint_.ip.empty()) name = std::exchange(target.host, endpoint_.ip);
  if (endpoint_.proxy().empty()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!credentials_->server_name().empty()) name = credentials_->server_name();
  if (credentials_->tls() && !name.empty()) {
    arguments.SetSslTargetNameOverride(name);
  } else if (!endpoint_.ip.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, endpoint_.address.ToString());
  }
  // Without a scheme, gRPC would take a host called "unix" or "xds" for one.
  return grpc::CreateCustomChannel((target.is_unix() ? "" : "dns:///") + target.ToUri(),
                                   credentials, arguments);
}

Connections::Lease Connections::Take() {
  const auto current = credentials_->Current()->channel;
  std::unique_lock lock(mutex_);
  Slot& slot = *std::ranges::min_element(slots_, {}, &Slot::calls);
  const auto state = slot.channel ? slot.channel->GetState(false) : GRPC_CHANNEL_SHUTDOWN;
  if (slot.channel && state != GRPC_CHANNEL_READY) ++breaks_;
  // A failed channel reconnects only while something polls it, which may be once in 5 s.
  // A connection outlives the certificate that it was made with; the next needs the new one.
  if (!slot.channel || state == GRPC_CHANNEL_TRANSIENT_FAILURE ||
      (slot.credentials != current && state != GRPC_CHANNEL_READY)) {
    slot.channel = Open(current);
    slot.credentials = current;
  }
  ++slot.calls;
  const std::shared_ptr<grpc::Channel> channel = slot.channel;
  lock.unlock();
  return {channel.get(), [this, &slot, channel](grpc::Channel*) {
            const std::lock_guard done(mutex_);
            --slot.calls;
          }};
}

}  // namespace gpuferry
