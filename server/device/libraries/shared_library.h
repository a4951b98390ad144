#pragma once

#include <atomic>
#include <string>

#include "absl/status/statusor.h"

namespace gpuferry::server {

// A library that is opened by its soname when first needed, and never closed. Thread-safe.
class SharedLibrary {
 public:
  // `product` is what people call it.
  constexpr SharedLibrary(const char* product, const char* soname) noexcept
      : product_(product), soname_(soname) {}

  // FAILED_PRECONDITION if the library or the function is missing.
  template <typename Function>
  absl::StatusOr<Function*> Find(const std::string& name) {
    const absl::StatusOr<void*> symbol = FindSymbol(name);
    if (!symbol.ok()) return symbol.status();
    return reinterpret_cast<Function*>(*symbol);
  }

 private:
  absl::StatusOr<void*> FindSymbol(const std::string& name);

  const char* product_;
  const char* soname_;
  std::atomic<void*> handle_ = nullptr;
};

}  // namespace gpuferry::server
