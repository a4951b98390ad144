#include "server/rpc/call_log.h"

#include <vector>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"

#include "gpuferry/base/text.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "server/logging.h"

namespace gpuferry::server {
namespace {

constexpr char kOtherMethod[] = "other";
// Whoever can reach the port can cause refusals, and must not be able to fill the disk.
constexpr double kSecondsBetweenComplaints = 1;

}  // namespace

CallLog::CallLog()
    : calls_(prometheus::BuildCounter()
                 .Name("gpuferry_calls_total")
                 .Help("Calls that have ended, by gRPC status code.")
                 .Register(registry_)) {
  auto& durations = prometheus::BuildHistogram()
                        .Name("gpuferry_call_duration_seconds")
                        .Help("Time that admitted calls spent in the daemon.")
                        .Register(registry_);
  const std::vector<double> bounds = {25e-6, 1e-4, 25e-5, 1e-3, 25e-4, 0.01, 0.025,
                                      0.1,   0.25, 1,     2.5,  10,    60};
  std::vector<std::string> names = {kOtherMethod};
  const auto* service = v1::Buffer::descriptor()->file()->service(0);
  for (int i = 0; i < service->method_count(); ++i) names.emplace_back(service->method(i)->name());
  for (const std::string& name : names) {
    methods_.emplace(name, Method{CounterOf(name, absl::StatusCode::kOk),
                                  durations.Add({{"method", name}}, bounds)});
    // Prometheus sees no increase in a series that is born at 1, and alerts watch these.
    for (const auto code : {absl::StatusCode::kInternal, absl::StatusCode::kResourceExhausted,
                            absl::StatusCode::kUnauthenticated}) {
      CounterOf(name, code);
    }
  }
}

prometheus::Counter& CallLog::CounterOf(const std::string& method, absl::StatusCode code) {
  return calls_.Add({{"method", method}, {"code", absl::StatusCodeToString(code)}});
}

void CallLog::Record(const CallMetadata& call, const Entry& entry) {
  const auto found = methods_.find(entry.method);
  const auto& [name, method] = *(found == methods_.end() ? methods_.find(kOtherMethod) : found);
  (entry.status.ok() ? method.successes : CounterOf(name, entry.status.code())).Increment();
  if (entry.account != nullptr) method.seconds.Observe(absl::ToDoubleSeconds(entry.time));
  bytes_in_ += entry.bytes_in;
  bytes_out_ += entry.bytes_out;

  const auto line = [&] {
    std::string text =
        absl::StrCat("call method=", Quote(entry.method), " peer=", Quote(call.Peer()),
                     " identity=", Quote(entry.account != nullptr ? entry.account->name : ""),
                     " code=", absl::StatusCodeToString(entry.status.code()),
                     " ms=", absl::ToDoubleMilliseconds(entry.time));
    if (!entry.status.ok()) absl::StrAppend(&text, " error=", Quote(entry.status.message(), 400));
    return text;
  };
  if (absl::IsInternal(entry.status) || absl::IsDataLoss(entry.status)) {
    LOG_EVERY_N_SEC(ERROR, kSecondsBetweenComplaints) << line();
  } else if (absl::IsUnauthenticated(entry.status)) {
    LOG_EVERY_N_SEC(WARNING, kSecondsBetweenComplaints) << line();
  }
  if (LogsDebug()) LOG(INFO).WithVerbosity(1) << line();
}

}  // namespace gpuferry::server
