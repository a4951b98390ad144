#pragma once

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

#include "server/device/libraries/operands.h"
#include "server/device/libraries/shared_library.h"

namespace gpuferry::server::on_cpu {

absl::StatusOr<SharedLibrary*> OpenBlas();

// The ? in `name` stands for the dtype's letter.
template <typename Function>
absl::StatusOr<Function*> FindInOpenBlas(std::string_view name, Dtype dtype) {
  GF_ASSIGN_OR_RETURN(SharedLibrary* const library, OpenBlas());
  const std::string letter(1, absl::ascii_tolower(BlasLetter(dtype)));
  return library->Find<Function>(absl::StrReplaceAll(name, {{"?", letter}}));
}

// Held while computing. OpenBLAS keeps a buffer for each caller, and exits if it runs out of them.
class OpenBlasTurn {
 public:
  OpenBlasTurn();
  OpenBlasTurn(const OpenBlasTurn&) = delete;
  ~OpenBlasTurn();
};

}  // namespace gpuferry::server::on_cpu
