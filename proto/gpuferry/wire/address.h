#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace gpuferry {

inline constexpr char kDefaultAddress[] = "127.0.0.1:7455";

// $GPUFERRY_SERVER, or else kDefaultAddress.
std::string DefaultAddress();

// HOST:PORT, [IPV6]:PORT or unix:PATH.
struct Address {
  static absl::StatusOr<Address> Parse(std::string_view text);
  // Addresses as a client's user writes them: with commas between, and perhaps with white space, a
  // scheme or no port. tests/addresses.json has the cases.
  static absl::StatusOr<std::vector<Address>> ParseList(std::string_view text);

  bool is_unix() const { return !path.empty(); }
  // True for Unix sockets, loopback addresses and "localhost".
  bool IsLocal() const;
  std::string ToString() const;
  // As gRPC spells it.
  std::string ToUri() const;

  std::string path;
  std::string host;
  uint16_t port = 0;
  bool needs_tls = false;  // Its scheme said so.
};

}  // namespace gpuferry
