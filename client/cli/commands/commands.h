#pragma once

// What each command takes, and the function that runs it. main.cc maps flags onto these.

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"

#include "client/cli/io/array_file.h"
#include "client/cli/shell.h"

namespace gpuferry::cli {

absl::Status RunInfo(const Shell& shell);
absl::Status RunHealth(const Shell& shell);
absl::Status RunUsage(const Shell& shell);
absl::Status RunEvict(const Shell& shell, const std::string& name);
absl::Status RunList(const Shell& shell);
absl::Status RunFree(const Shell& shell, const std::vector<std::string>& ids);

struct UploadFlags {
  std::string path;
  ReadOptions read;
  std::string kind;
};
absl::Status RunUpload(const Shell& shell, const UploadFlags& flags);

// Where a result goes. With nothing set, it is printed.
struct OutputFlags {
  std::string path;  // or @ID
  std::string format;
  bool keep = false;  // in a new buffer
};

struct DownloadFlags {
  std::string id;
  OutputFlags output;
};
absl::Status RunDownload(const Shell& shell, const DownloadFlags& flags);

struct FmaFlags {
  std::vector<std::string> operands = {"", "", ""};
  ReadOptions read;  // its dtype is also that of lists
  OutputFlags output;
};
absl::Status RunFma(const Shell& shell, const FmaFlags& flags);

struct EvalFlags {
  // Where result number `index` goes.
  OutputFlags OutputFor(size_t index) const {
    return {paths.empty() ? "" : paths[index], output.format};
  }

  std::string expression;
  std::string file;                   // has the expression instead
  std::vector<std::string> operands;  // NAME=OPERAND
  ReadOptions read;                   // its dtype is also that of lists
  OutputFlags output;
  std::vector<std::string> paths;  // one for each result, instead of output.path
  bool explain = false;
  std::vector<std::vector<std::string>> each;  // a name, and then files or folders
};
absl::Status RunEval(const Shell& shell, const EvalFlags& given);

struct BenchFlags {
  std::vector<std::string> servers;
  std::vector<uint64_t> sizes;
  std::optional<std::pair<uint64_t, uint64_t>> sweep;
  std::vector<std::string> directions;
  std::string memory;
  std::optional<uint32_t> iterations;
  std::optional<uint32_t> warmup;
  bool daemon_only = false;
  bool csv = false;
  std::string html;
  bool together = false;
  std::string baseline;
  std::optional<double> max_regression;  // in percent
};
absl::Status RunBench(const Shell& shell, const BenchFlags& flags);

struct OverlapFlags {
  std::optional<uint32_t> arrays;
  std::optional<uint64_t> size;
  std::optional<absl::Duration> kernel;
  std::optional<uint32_t> depth;
  std::string trace;
};
absl::Status RunOverlap(const Shell& shell, const OverlapFlags& flags);

struct CheckFlags {
  std::vector<std::string> servers;
  std::optional<double> min_gbps;
  bool strict = false;
};
absl::Status RunCheck(const Shell& shell, const CheckFlags& flags);

}  // namespace gpuferry::cli
