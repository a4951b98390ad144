#include "server/rpc/dispatched_call.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/metadata.h"
#include "server/rpc/call_log.h"
#include "server/rpc/shm_sessions.h"

namespace gpuferry::server {

DispatchedCall::DispatchedCall(const Facilities& daemon, CallMetadata& metadata,
                               std::string_view path, const Method* method)
    : daemon_(daemon), metadata_(metadata), path_(path), method_(method) {}

absl::StatusOr<Admission::Pass> DispatchedCall::Admit() const {
  if (method_ == nullptr) {
    GF_RETURN_IF_ERROR(daemon_.admission.Admit(metadata_, Admission::kHousekeeping).status());
    return absl::UnimplementedError(absl::StrCat("this daemon has no method ", Quote(path_)));
  }
  GF_ASSIGN_OR_RETURN(Admission::Pass pass, daemon_.admission.Admit(metadata_, method_->kind));
  if (const std::string_view ring = metadata_.Header(kRingHeader); !ring.empty())
    metadata_.AddTrailer(kBusyRingsTrailer, absl::StrCat(daemon_.shm.CountBusyRings(ring)));
  return pass;
}

absl::Status DispatchedCall::CheckPass() {
  GF_RETURN_IF_ERROR(Admission::CheckEviction(*pass_));
  return daemon_.admission.CheckToken(metadata_, *pass_);
}

CallInfo DispatchedCall::Describe(Interrupt interrupt) const {
  return {{daemon_.engine, *pass_->account, std::move(interrupt), pass_->asked_ttl},
          metadata_,
          daemon_};
}

absl::StatusOr<absl::Cord> DispatchedCall::Serve(const absl::Cord& request,
                                                 const Interrupt& interrupt) {
  const auto poll = [&] {
    GF_RETURN_IF_ERROR(CheckPass());
    return interrupt();
  };
  absl::StatusOr<absl::Cord> response =
      pass_.ok() ? method_->unary(Describe(poll), request) : admitted();
  Record(response.status(), request.size(), response.ok() ? response->size() : 0);
  return response;
}

absl::Status DispatchedCall::Serve(MessageStream& stream) {
  if (!pass_.ok()) return Refuse(admitted());
  const auto poll = [&] {
    const absl::Status pass = CheckPass();
    if (method_->kind != Admission::kSession || !absl::IsUnauthenticated(pass)) {
      GF_RETURN_IF_ERROR(pass);
    } else if (!daemon_.admission.HasToken(*pass_->account)) {
      // With another token, the request is finished, so that the session is whole when resumed.
      return absl::AbortedError(pass.message());
    }
    return stream.Poll();
  };
  stream.Guard([this] { return CheckPass(); });
  absl::Status status = method_->stream(Describe(poll), stream);
  stream.Guard(nullptr);  // The status has to get out.
  status = stream.Flush(std::move(status));
  Record(status, stream.traffic().bytes_in, stream.traffic().bytes_out);
  return status;
}

absl::Status DispatchedCall::Refuse(absl::Status why) const {
  Record(why, 0, 0);
  return why;
}

void DispatchedCall::Record(const absl::Status& status, uint64_t bytes_in,
                            uint64_t bytes_out) const {
  daemon_.log.Record(
      metadata_, {path_.substr(path_.rfind('/') + 1), pass_.ok() ? pass_->account.get() : nullptr,
                  status, watch_.elapsed(), bytes_in, bytes_out});
}

}  // namespace gpuferry::server
