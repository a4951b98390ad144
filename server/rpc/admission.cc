#include "server/rpc/admission.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/metadata.h"
#include "server/rpc/auth/security.h"

namespace gpuferry::server {
namespace {

constexpr char kShuttingDown[] = "the daemon is shutting down";

}  // namespace

absl::StatusOr<Admission::Pass> Admission::Admit(CallMetadata& call, Kind kind) {
  const uint64_t token_generation = security_.token_generation();
  GF_ASSIGN_OR_RETURN(const std::string name, security_.Identify(call));
  Pass pass = {.account = engine_.accounts().Hold(name), .token_generation = token_generation};
  pass.evictions = pass.account->evictions;
  GF_ASSIGN_OR_RETURN(pass.asked_ttl, AskedTtl(call));
  const auto take = [](Budget& budget, Budget::Share& into) {
    std::optional<Budget::Share> share = budget.TryTake(1);
    if (!share) return false;
    into = *std::move(share);
    return true;
  };
  const auto busy = [&](const std::string& who, const Budget& budget, std::string_view what) {
    call.AddTrailer(kBusyTrailer, "1");
    return absl::ResourceExhaustedError(
        absl::StrCat(who, " is at its limit of ", budget.limit(), what, "; try again later"));
  };
  if (kind == kReflection) {
    if (take(reflections_, pass.of_its_kind)) return pass;
    return busy("the daemon", reflections_, " reflection streams");
  }

  take(calls_, pass.call);  // counted first, so that a drain cannot miss it
  GF_RETURN_IF_ERROR(engine_.device().health());
  const bool streams = kind == kStream || kind == kSession;
  const std::string_view part = streams ? "" : call.Header(kPartHeader);
  if (closed_ && part != kLaterPart) return absl::UnavailableError(kShuttingDown);
  if (!part.empty()) {
    busy_until_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  }
  Budget& own = kind == kSession ? pass.account->session_streams : pass.account->calls;
  if (kind != kHousekeeping && !take(own, pass.account_call)) {
    return busy(pass.account->Title(), own,
                (kind == kSession ? " open sessions " : " open calls ") +
                    pass.account->OriginOf("max-calls"));
  }
  if (streams && !take(streams_, pass.of_its_kind)) {
    return busy("the daemon", streams_, " open streams (its --max-streams)");
  }
  if (kind == kUnary && !take(unary_calls_, pass.of_its_kind)) {
    return busy("the daemon", unary_calls_, " unary calls");
  }
  if (kind == kSession) pass.call = {};
  if (kind != kHousekeeping) ++pass.account->calls_started;
  return pass;
}

absl::StatusOr<absl::Duration> Admission::AskedTtl(const CallMetadata& call) const {
  const std::string_view text = call.Header(kTtlHeader);
  if (text.empty()) return absl::ZeroDuration();
  absl::StatusOr<absl::Duration> ttl = ParseDuration(text);
  if (!ttl.ok()) return Annotate(ttl.status(), "the TTL");
  if (*ttl <= max_ttl_) return ttl;
  return absl::InvalidArgumentError(absl::StrCat(
      "a TTL of ", absl::FormatDuration(*ttl), " is over the limit of ",
      absl::FormatDuration(max_ttl_), " (the daemon's --max-buffer-ttl); ask for less"));
}

absl::Status Admission::CheckEviction(const Pass& pass) {
  if (pass.account->evictions == pass.evictions) return absl::OkStatus();
  return absl::AbortedError(absl::StrCat("an admin evicted ", pass.account->Title(),
                                         ", which ended its calls and freed its arrays"));
}

absl::Status Admission::CheckToken(const CallMetadata& call, Pass& pass) const {
  const uint64_t generation = security_.token_generation();
  if (generation == pass.token_generation) return absl::OkStatus();
  if (security_.Identify(call).value_or("") != pass.account->name)
    return absl::UnauthenticatedError("the token that this call began with has been revoked");
  pass.token_generation = generation;
  return absl::OkStatus();
}

bool Admission::HasToken(const Account& account) const { return security_.HasToken(account.name); }

bool Admission::IsAdmin(const Account& account) const { return security_.IsAdmin(account.name); }

absl::StatusOr<Budget::Share> Admission::AdmitRequest() {
  Budget::Share share = *calls_.TryTake(1);
  GF_RETURN_IF_ERROR(engine_.device().health());
  if (closed_) return absl::UnavailableError(kShuttingDown);
  return share;
}

bool Admission::IsQuiet() const {
  return open_calls() == 0 && std::chrono::steady_clock::now() > busy_until_.load();
}

}  // namespace gpuferry::server
