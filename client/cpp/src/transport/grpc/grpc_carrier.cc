// The connections, and what their failures mean. grpc_calls.cc runs the calls.

#include "client/cpp/src/transport/grpc/grpc_carrier.h"

#include <arpa/inet.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/security/credentials.h"

#include "gpuferry/base/text.h"
#include "gpuferry/wire/transport.h"

namespace gpuferry {
namespace {

bool Says(const absl::Status& status, std::initializer_list<const char*> phrases) {
  const std::string text = absl::AsciiStrToLower(status.message());
  return std::ranges::any_of(phrases, [&](auto phrase) { return absl::StrContains(text, phrase); });
}

bool HungUp(const absl::Status& status) {
  return Says(status, {"socket closed", "reset by peer", "broken pipe", "end of tcp stream"});
}

}  // namespace

std::shared_ptr<grpc::Channel> GrpcCarrier::Open(const Credentials::Snapshot& files) const {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportArguments()) arguments.SetInt(name, value);
  // Otherwise all channels share one connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // gRPC's retries would keep sent messages, which refer to the caller's memory.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  // Despite its name, this is how long connecting may take. Another daemon beats waiting 20 s.
  if (endpoint().has_peers) arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 3000);
  Address target = endpoint().address;
  // gRPC does not know short forms such as "127.1".
  if (in_addr ip{}; inet_aton(target.host.c_str(), &ip) != 0) target.host = inet_ntoa(ip);
  std::string name = target.is_unix() ? "localhost" : "";
  if (!endpoint().ip.empty()) name = std::exchange(target.host, endpoint().ip);
  if (endpoint().proxy().empty()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (!credentials().server_name().empty()) name = credentials().server_name();
  if (credentials().tls() && !name.empty()) {
    arguments.SetSslTargetNameOverride(name);
  } else if (!endpoint().ip.empty()) {
    arguments.SetString(GRPC_ARG_DEFAULT_AUTHORITY, endpoint().address.ToString());
  }
  // Without a scheme, gRPC would take a host called "unix" or "xds" for one.
  return grpc::CreateCustomChannel(
      (target.is_unix() ? "" : "dns:///") + target.ToUri(),
      credentials().tls() ? grpc::SslCredentials({files.ca, files.key, files.certificate})
                          : grpc::InsecureChannelCredentials(),
      arguments);
}

std::shared_ptr<grpc::Channel> GrpcCarrier::Take() {
  const auto current = credentials().Current();
  std::unique_lock lock(mutex_);
  Slot& slot = *std::ranges::min_element(slots_, {}, &Slot::calls);
  const auto state = slot.channel ? slot.channel->GetState(false) : GRPC_CHANNEL_SHUTDOWN;
  if (slot.channel && state != GRPC_CHANNEL_READY) ++breaks_;
  // A failed channel reconnects only while something polls it, which may be once in 5 s.
  // A connection outlives the certificate that it was made with; the next needs the new one.
  if (!slot.channel || state == GRPC_CHANNEL_TRANSIENT_FAILURE ||
      (slot.credentials != current && state != GRPC_CHANNEL_READY)) {
    slot.channel = Open(*current);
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

uint64_t GrpcCarrier::CountBreaks() {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<grpc::Channel>& first = slots_[0].channel;
  if (first && first->GetState(false) != GRPC_CHANNEL_READY) ++breaks_;
  return breaks_;
}

absl::Status GrpcCarrier::Reword(const absl::Status& status) const {
  // This is all that gRPC says when it cannot load the files.
  if (credentials().tls() &&
      (absl::StartsWith(status.message(), "empty address list") ||
       absl::StartsWith(status.message(), "Failed to create secure client channel"))) {
    return absl::UnavailableError("TLS cannot use the CA, certificate or key; does the key match?");
  }
  if (absl::IsCancelled(status)) {
    return absl::UnavailableError(
        "the daemon cancelled the call: it is shutting down, or this client stood still for its "
        "stall timeout");
  }
  if (!absl::IsUnavailable(status)) return status;
  const bool went_away =
      !Says(status, {"failed to connect"}) && (HungUp(status) || Says(status, {"stream removed"}));
  return Annotate(
      status, endpoint().ToString() + (went_away ? ": the daemon went away during the call" : ""));
}

absl::Status GrpcCarrier::ExplainSilence(const absl::Status& failure, absl::Duration timeout) {
  if (absl::IsCancelled(failure) ||
      (Take()->GetState(false) == GRPC_CHANNEL_READY && !absl::IsUnimplemented(failure) &&
       !absl::IsDeadlineExceeded(failure))) {
    return failure;
  }
  const std::string address = endpoint().address.ToString();
  std::string remedy = absl::StrCat("start a daemon with `gpuferryd",
                                    address == kDefaultAddress ? "" : " --listen " + address,
                                    "`, or name another in GPUFERRY_SERVER");
  if (credentials().tls() &&
      (HungUp(failure) || Says(failure, {"handshake", "ssl", "tls", "certificate"}))) {
    remedy =
        "check that the daemon uses TLS, that the CA signed its certificate for this name (or give "
        "another with --tls-server-name), and that it trusts any client certificate";
  } else if (HungUp(failure)) {
    remedy.insert(
        0, "if the daemon uses TLS, give its CA with --tls-ca or GPUFERRY_CLIENT_TLS_CA; or else ");
  }
  if (const std::string proxy = endpoint().proxy(); !proxy.empty())
    remedy.insert(0,
                  "it went through the proxy " + proxy + ", which no_proxy can bypass; or else ");
  std::string why(failure.message());
  if (absl::IsDeadlineExceeded(failure)) {
    why = "no answer within " + absl::FormatDuration(absl::Ceil(timeout, absl::Milliseconds(10)));
  } else if (absl::IsUnimplemented(failure)) {
    why = "what answers there is not gpuferry";
  } else if (const size_t colon = why.rfind(": "); colon != std::string::npos) {
    // gRPC puts the system's own words at the end of a long message, perhaps in a list.
    why.erase(0, colon + 2);
    if (!absl::StrContains(why, '[')) std::erase(why, ']');
  }
  return absl::UnavailableError(
      absl::StrCat("cannot connect to ", endpoint().ToString(), " (", why, "); ", remedy));
}

}  // namespace gpuferry
