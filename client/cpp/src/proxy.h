#pragma once

#include <string>

#include "gpuferry/wire/address.h"

namespace gpuferry {

// The HTTP proxy that the environment names for `address`, without its password. Empty if there is
// none, or the address bypasses it.
std::string ProxyFor(const Address& address);

}  // namespace gpuferry
