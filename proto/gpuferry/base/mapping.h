#pragma once

#include <sys/mman.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"

namespace gpuferry {

// Owns the result of mmap. An empty mapping is valid and has no address.
class Mapping {
 public:
  static constexpr size_t kHugePageBytes = size_t{2} << 20;

  static absl::StatusOr<Mapping> Create(size_t size, int protection, int flags, int fd) {
    Mapping mapping;
    if (size == 0) return mapping;
    void* data = mmap(nullptr, size, protection, flags, fd, 0);
    if (data == MAP_FAILED) return CannotMap(size);
    mapping.bytes_ = mapping.whole_ = {static_cast<std::byte*>(data), size};
    return mapping;
  }

  // Page-aligned private memory that reads as zero.
  static absl::StatusOr<Mapping> Anonymous(size_t size) {
    return Create(size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  }

  // A file in memory, to read and write, at an address where its huge pages can be mapped whole.
  static absl::StatusOr<Mapping> Shared(size_t size, int fd, int flags = MAP_POPULATE) {
    constexpr int kProtection = PROT_READ | PROT_WRITE;
    if (size < kHugePageBytes) return Create(size, kProtection, MAP_SHARED | flags, fd);
    GF_ASSIGN_OR_RETURN(Mapping mapping,
                        Create(size + kHugePageBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1));
    const size_t gap = -reinterpret_cast<uintptr_t>(mapping.whole_.data()) % kHugePageBytes;
    mapping.bytes_ = mapping.whole_.subspan(gap, size);
    if (mmap(mapping.bytes_.data(), size, kProtection, MAP_SHARED | MAP_FIXED | flags, fd, 0) ==
        MAP_FAILED)
      return CannotMap(size);
    return mapping;
  }

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : whole_(std::exchange(other.whole_, {})), bytes_(std::exchange(other.bytes_, {})) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(whole_, other.whole_);
    std::swap(bytes_, other.bytes_);
    return *this;
  }
  ~Mapping() {
    if (!whole_.empty()) munmap(whole_.data(), whole_.size());
  }

  std::span<std::byte> bytes() const { return bytes_; }

 private:
  static absl::Status CannotMap(size_t size) {
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot map ", size, " bytes"));
  }

  std::span<std::byte> whole_;  // with any margins that alignment left
  std::span<std::byte> bytes_;
};

}  // namespace gpuferry
