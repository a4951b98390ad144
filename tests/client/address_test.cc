// The cases of tests/addresses.json, which the Python package passes too.

#include "gpuferry/wire/address.h"

#include <cstdlib>
#include <fstream>

#include "nlohmann/json.hpp"

#include "client/cpp/src/proxy.h"
#include "gpuferry/client.h"
#include "tests/support/backend.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

nlohmann::json Cases(const char* kind) {
  return nlohmann::json::parse(std::ifstream(ADDRESS_CASES)).at(kind);
}

TEST(AddressCases, EachSpellingHasOneMeaning) {
  for (const auto& one : Cases("good")) {
    const auto list = Address::ParseList(one["text"].get<std::string>());
    ASSERT_OK(list);
    std::string meaning;
    for (const Address& address : *list)
      meaning += (meaning.empty() ? "" : ",") + address.ToString();
    EXPECT_EQ(meaning, one["means"].get<std::string>());
  }
  for (const std::string text : Cases("bad"))
    EXPECT_TRUE(Fails(Address::ParseList(text), StatusCode::kInvalidArgument, "bad address"))
        << text;
}

TEST(AddressCases, ASecureSchemeIsNeverPlaintext) {
  for (const auto& one : Cases("need_tls")) {
    const Address address = Address::ParseList(one["text"].get<std::string>()).value().at(0);
    EXPECT_EQ(address.ToUri(), one["means"].get<std::string>());
    EXPECT_TRUE(Address::ParseList(address.ToString()).value().at(0).needs_tls);
  }
  const ClientOptions options = {"https://127.0.0.1:0"};
  EXPECT_TRUE(Fails(Client::Connect(options), StatusCode::kInvalidArgument, "TLS"));
  EXPECT_TRUE(Fails(Client::CheckHealth(options), StatusCode::kInvalidArgument, "TLS"));
}

TEST(AddressCases, TheEnvironmentChoosesTheProxy) {
  const auto clear = [] {
    for (const char* name :
         {"grpc_proxy", "https_proxy", "http_proxy", "no_grpc_proxy", "no_proxy", "NO_PROXY"})
      unsetenv(name);
  };
  for (const auto& one : Cases("proxies")) {
    clear();
    for (const auto& [name, value] : one["env"].items())
      setenv(name.c_str(), value.get<std::string>().c_str(), /*replace=*/1);
    EXPECT_EQ(ProxyFor(Address::Parse(one["address"].get<std::string>()).value()),
              one["proxy"].get<std::string>())
        << one;
  }
  clear();
}

// The Python package has its own copy of this hash, which Fleet::Home uses.
TEST(AddressCases, TheStandardHashChoosesTheHome) {
  for (const auto& one : Cases("homes")) {
    const auto score = [&](const std::string& daemon) {
      return std::hash<std::string>()(one["affinity"].get<std::string>() + ' ' + daemon);
    };
    EXPECT_EQ(std::ranges::max(one["daemons"].get<std::vector<std::string>>(), {}, score),
              one["home"].get<std::string>());
  }
}

}  // namespace
}  // namespace gpuferry
