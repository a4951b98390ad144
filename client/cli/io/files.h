#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/base/mapping.h"
#include "gpuferry/base/unique_fd.h"

namespace gpuferry::cli {

// A file's whole content. "-" is standard input.
absl::StatusOr<Mapping> ReadFile(const std::string& path);

// A file that appears whole or not at all. Until Commit, an old file of that name is untouched, so
// it can also be an input. "-" is standard output; that, a pipe or a device is written at Commit.
class OutputFile {
 public:
  // Reserves the space, so that a full disk is an error here.
  static absl::StatusOr<std::unique_ptr<OutputFile>> Create(const std::string& path, uint64_t size);
  ~OutputFile();

  std::span<std::byte> bytes() const { return mapping_.bytes(); }
  absl::Status Commit();

 private:
  absl::Status Open(uint64_t size);
  absl::Status OpenTemporary();
  absl::Status Publish();

  std::string name_;
  std::filesystem::path target_;  // empty for a stream
  std::string temporary_;         // empty while the file has no name
  UniqueFd fd_;
  Mapping mapping_;
};

// Finds out before long work whether an optional extra output can be written.
absl::Status CheckSideFile(const std::string& path);

absl::Status WriteFile(const std::string& path, std::string_view content);

}  // namespace gpuferry::cli
