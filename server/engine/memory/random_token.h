#pragma once

#include <sys/random.h>

#include <cstddef>
#include <string>

#include "absl/log/check.h"
#include "absl/strings/escaping.h"

namespace gpuferry::server {

// `size` unguessable bytes, 256 at most, in hexadecimal.
inline std::string RandomToken(size_t size) {
  std::string bytes(size, 0);
  PCHECK(getrandom(bytes.data(), size, 0) == static_cast<ssize_t>(size));
  return absl::BytesToHexString(bytes);
}

}  // namespace gpuferry::server
