#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace gpuferry {

// Owns the result of mmap. An empty mapping is valid and has no address.
class Mapping {
 public:
  static absl::StatusOr<Mapping> Create(size_t size, int protection, int flags, int fd) {
    Mapping mapping;
    if (size == 0) return mapping;
    void* data = mmap(nullptr, size, protection, flags, fd, 0);
    if (data == MAP_FAILED) {
      return absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", size, " bytes"));
    }
    mapping.bytes_ = {static_cast<std::byte*>(data), size};
    return mapping;
  }

  // Page-aligned private memory that reads as zero.
  static absl::StatusOr<Mapping> Anonymous(size_t size) {
    return Create(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  }

  Mapping() = default;
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping() {
    if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
  }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace gpuferry
