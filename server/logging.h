#pragma once

namespace gpuferry::server {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Sends the log, gRPC's included, to standard error as lines of time, level and text. Call it once.
void StartLogging(LogLevel level);

// Whether a message with a verbosity would be shown.
bool LogsDebug();

}  // namespace gpuferry::server
