#include "client/cpp/src/transport/carrier.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"

#include "client/cpp/src/transport/direct/direct_carrier.h"
#include "client/cpp/src/transport/grpc/grpc_carrier.h"
#include "gpuferry/base/credential_file.h"
#include "gpuferry/expression.h"
#include "gpuferry/wire/metadata.h"

namespace gpuferry {

absl::Status MarkWholeArrays(absl::Status refusal) {
  refusal.SetPayload(kWholeArraysTrailer, absl::Cord());
  return refusal;
}

bool NeedsWholeArrays(const absl::Status& refusal) {
  return refusal.GetPayload(kWholeArraysTrailer).has_value();
}

std::optional<int> Call::NumberIn(const char* trailer) const {
  const auto found = trailers.find(trailer);
  int number = 0;
  if (found == trailers.end() || !absl::SimpleAtoi(found->second, &number)) return std::nullopt;
  return number;
}

absl::Status Call::WhenAdmitted(absl::FunctionRef<absl::Status()> attempt) {
  constexpr absl::Duration kLongest = absl::Seconds(30);
  for (const Stopwatch watch;; trailers.clear()) {
    absl::Status status = attempt();
    if (status.ok() || !NumberIn(kBusyTrailer) || watch.elapsed() >= kLongest) return status;
    absl::SleepFor(std::clamp(watch.elapsed() / 4, absl::Milliseconds(2), absl::Milliseconds(100)));
  }
}

std::unique_ptr<Carrier> Carrier::For(const Endpoint& endpoint,
                                      const std::shared_ptr<Credentials>& credentials,
                                      const ClientOptions& options) {
  std::unique_ptr<Carrier> carrier = std::make_unique<GrpcCarrier>(endpoint, credentials, options);
  if (options.transport != Transport::kGrpc)
    carrier = std::make_unique<DirectCarrier>(std::move(carrier), credentials, options);
  if (options.buffer_ttl != absl::ZeroDuration())
    carrier->ttl_ = absl::FormatDuration(options.buffer_ttl);
  return carrier;
}

absl::Status Carrier::Unary(CallContext& context, Call& call, const absl::Cord& request,
                            google::protobuf::MessageLite& response) {
  absl::Cord reply;
  const auto carry = [&] { return CarryUnary(context, call, request, reply); };
  GF_RETURN_IF_ERROR(call.WhenAdmitted([&] { return Attempt(context, call, carry); }));
  return Parse(reply, response);
}

absl::Status Carrier::Stream(CallContext& context, Call& call, Producer produce, Consumer consume) {
  const int64_t before = crowding();
  GF_RETURN_IF_ERROR(
      Attempt(context, call, [&] { return CarryStream(context, call, produce, consume); }));
  const std::optional<int> queue = call.NumberIn(kQueueTrailer);
  crowding_ =
      static_cast<int>(std::clamp<int64_t>(queue ? before * *queue : before / 2, 1, connections()));
  crowded_until_ = Clock::now() + std::chrono::seconds(5);
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Dialogue>> Carrier::Open(CallContext& context, Call& call) {
  std::unique_ptr<Dialogue> dialogue;
  GF_RETURN_IF_ERROR(Attempt(context, call, [&] {
    GF_ASSIGN_OR_RETURN(dialogue, CarryDialogue(context, call));
    return absl::OkStatus();
  }));
  return dialogue;
}

absl::Status Carrier::Attempt(CallContext& context, Call& call,
                              absl::FunctionRef<absl::Status()> carry) {
  GF_RETURN_IF_ERROR(context.Check());
  if (const auto current = credentials_->Current(); !current->authorization.empty())
    call.headers[kAuthorizationHeader] = current->authorization;
  if (!ttl_.empty()) call.headers[kTtlHeader] = ttl_;
  absl::Status status = carry();
  silent_ = !status.ok() && !context.Check().ok();
  return call.trailers.contains(kWholeArraysTrailer) ? MarkWholeArrays(status) : status;
}

}  // namespace gpuferry
