#pragma once

// Where a command's results go.

#include <functional>
#include <span>
#include <string>
#include <variant>

#include "client/cli/commands/commands.h"
#include "client/cli/report/output.h"

namespace gpuferry::cli {

// The place of one result. Nothing is printed and no file appears until Finish.
struct Destination {
  // Standard output, a file or @ID.
  static absl::StatusOr<Destination> Open(const Shell& shell, const Client& client,
                                          const OutputFlags& flags, const ArraySpec& spec);
  static absl::StatusOr<Destination> File(const Shell& shell, const OutputFlags& flags,
                                          const ArraySpec& spec);

  Output output() const;
  // Gives what --json says about the result.
  absl::StatusOr<Json> Finish(const Shell& shell) const;

  std::variant<HostArray, ArrayWriter, BufferInfo> place;
  std::string path;
};

using Task = std::function<absl::Status(const CallOptions&)>;
using Producer = std::function<absl::Status(const Output&, const CallOptions&)>;

// Runs `task` under a progress bar called `label`.
absl::StatusOr<Report> Watch(const Shell& shell, const char* label, const Task& task);

// Likewise has `produce` write a result, and finishes it.
absl::Status Deliver(const Shell& shell, const Destination& destination, const char* label,
                     const Producer& produce);

// Likewise has `make` create a buffer, and hands it over.
absl::Status Keep(const Shell& shell, const char* label,
                  const std::function<absl::StatusOr<Buffer>(const CallOptions&)>& make);

// Prints the buffers' ids, or `json`, and leaves the buffers in the daemon.
absl::Status HandOver(const Shell& shell, std::span<Buffer> buffers, const Json& json);

// Fails unless `paths` has one for each of a program's results, or none.
absl::Status CheckOutputCount(const std::vector<std::string>& paths, size_t results);

}  // namespace gpuferry::cli
