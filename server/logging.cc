#include "server/logging.h"

#include <atomic>
#include <cstdio>

#include "absl/base/no_destructor.h"
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink.h"
#include "absl/log/log_sink_registry.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace gpuferry::server {
namespace {

std::atomic<bool> debug = false;

class LineSink final : public absl::LogSink {
 public:
  void Send(const absl::LogEntry& entry) override {
    if (IsGrpcRepeating(entry)) return;
    std::string line = absl::StrCat(
        absl::FormatTime("%Y-%m-%dT%H:%M:%E3SZ ", entry.timestamp(), absl::UTCTimeZone()),
        entry.verbosity() > 0 ? "DEBUG" : absl::LogSeverityName(entry.log_severity()), " ");
    for (const char c : entry.text_message()) {
      line += absl::ascii_iscntrl(c) ? absl::StrFormat("\\x%02x", c) : std::string(1, c);
    }
    std::fputs((line + '\n').c_str(), stderr);
  }

 private:
  // gRPC logs each failed handshake, and anybody can cause one.
  bool IsGrpcRepeating(const absl::LogEntry& entry) {
    if (debug || entry.log_severity() == absl::LogSeverity::kFatal ||
        !absl::StrContains(entry.source_filename(), "src/core/")) {
      return false;
    }
    const int64_t second = absl::ToUnixSeconds(entry.timestamp());
    return last_grpc_second_.exchange(second) == second;
  }

  std::atomic<int64_t> last_grpc_second_ = 0;
};

}  // namespace

void StartLogging(LogLevel level) {
  static absl::NoDestructor<LineSink> sink;
  debug = level == LogLevel::kDebug;
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::SetMinLogLevel(level == LogLevel::kError     ? absl::LogSeverityAtLeast::kError
                       : level == LogLevel::kWarning ? absl::LogSeverityAtLeast::kWarning
                                                     : absl::LogSeverityAtLeast::kInfo);
  absl::AddLogSink(sink.get());
}

bool LogsDebug() { return debug; }

}  // namespace gpuferry::server
