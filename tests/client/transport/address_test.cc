// The cases of tests/addresses.json, which the Python package passes too.

#include "gpuferry/wire/address.h"

#include <cstdlib>
#include <fstream>

#include "nlohmann/json.hpp"

#include "client/cpp/src/transport/carrier.h"
#include "gpuferry/client.h"
#include "tests/support/backend.h"
#include "tests/support/daemon_process.h"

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

TEST(AddressCases, OnlyALocalAddressGetsATokenInTheClear) {
  const auto credentials = Credentials::Load({.token = std::string(32, 't')}).value();
  for (const std::string text : Cases("local"))
    EXPECT_OK(credentials->CheckFitFor(Address::Parse(text).value())) << text;
  for (const std::string text : Cases("not_local")) {
    EXPECT_TRUE(Fails(credentials->CheckFitFor(Address::Parse(text).value()),
                      StatusCode::kInvalidArgument, "unencrypted"))
        << text;
  }
}

TEST(AddressCases, AShortIpAddressConnects) {
  const DaemonProcess daemon;
  const std::string address = "127.1:" + std::to_string(Address::Parse(daemon.address())->port);
  EXPECT_OK(Client::Connect({address}));
  EXPECT_OK(Client::CheckHealth({address}));
}

TEST(AddressCases, AFailureIsQuotedWithoutTheEndOfItsList) {
  const auto carrier =
      Carrier::For({Address::Parse("127.0.0.1:1").value()}, Credentials::Load({}).value(), {});
  const absl::Status failure =
      absl::UnavailableError("errors resolving a:1: [field:b error:c: Domain name not found]");
  EXPECT_TRUE(Fails(carrier->ExplainSilence(failure, absl::Seconds(1)), StatusCode::kUnavailable,
                    "(Domain name not found);"));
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
    EXPECT_EQ(Endpoint{Address::Parse(one["address"].get<std::string>()).value()}.proxy(),
              one["proxy"].get<std::string>())
        << one;
  }
  clear();
}

// The Python package has its own copy of this hash, which Router::Home uses.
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
