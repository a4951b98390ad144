#pragma once

#include <cstdint>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"

#include "gpuferry/timing.h"
#include "server/rpc/method_table.h"

namespace gpuferry::server {

// One call's way through the daemon: it is admitted, served and logged. A carrier makes one for
// each call, and then calls Serve or Refuse, once. The call counts as open until this is destroyed.
class DispatchedCall {
 public:
  // `method` is null if the daemon has none at `path`. The arguments must outlive this.
  DispatchedCall(const Facilities& daemon, CallMetadata& metadata, std::string_view path,
                 const Method* method);

  // If this is an error, Serve returns it without waiting.
  const absl::Status& admitted() const { return pass_.status(); }

  // Each logs the call before its client can learn of its end.
  absl::StatusOr<absl::Cord> Serve(const absl::Cord& request, const Interrupt& interrupt);
  absl::Status Serve(MessageStream& stream);
  absl::Status Refuse(absl::Status why) const;

 private:
  absl::StatusOr<Admission::Pass> Admit() const;
  // An error once the caller has lost its right to go on.
  absl::Status CheckPass();
  CallInfo Describe(Interrupt interrupt) const;
  void Record(const absl::Status& status, uint64_t bytes_in, uint64_t bytes_out) const;

  const Facilities& daemon_;
  CallMetadata& metadata_;
  const std::string_view path_;
  const Method* const method_;
  const Stopwatch watch_;
  absl::StatusOr<Admission::Pass> pass_ = Admit();
};

}  // namespace gpuferry::server
