#pragma once

// NumPy's many names for a dtype, as on 64-bit Linux.

#include <optional>
#include <span>
#include <string_view>

#include "gpuferry/array.h"

namespace gpuferry {

struct DtypeAlias {
  std::string_view name;
  Dtype dtype;
};

// Those that are attributes of NumPy, such as "single".
std::span<const DtypeAlias> DtypeAliases();

// Takes a name, an alias or a code such as "f4" or "<d". The order of the bytes is ignored.
std::optional<Dtype> DtypeSpelled(std::string_view text);

}  // namespace gpuferry
