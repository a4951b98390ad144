#include "server/rpc/gate.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/transport.h"

namespace gpuferry::server {

absl::StatusOr<Gate::Pass> Gate::AdmitUnary(std::string_view part) {
  Pass pass = {*calls_.TryTake(1)};  // counted first, so that a drain cannot miss it
  GF_RETURN_IF_ERROR(device_.health());
  if (closed_ && part != kLaterPart) return absl::UnavailableError("the daemon is shutting down");
  if (!part.empty())
    busy_until_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(500);
  return pass;
}

bool Gate::IsQuiet() const {
  return open_calls() == 0 && std::chrono::steady_clock::now() > busy_until_.load();
}

absl::StatusOr<Gate::Pass> Gate::AdmitStream() {
  GF_ASSIGN_OR_RETURN(Pass pass, AdmitUnary());
  std::optional<Budget::Share> stream = streams_.TryTake(1);
  if (!stream) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon is at its limit of ", streams_.limit(),
                     " open streams; try again later or raise its --max-streams"));
  }
  pass.stream = *std::move(stream);
  return pass;
}

}  // namespace gpuferry::server
