#pragma once

#include <memory>
#include <string>

#include "gmock/gmock.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/device.h"

namespace gpuferry {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

#define ASSERT_OK(expr) ASSERT_EQ(StatusOf(expr), absl::OkStatus())
#define EXPECT_OK(expr) EXPECT_EQ(StatusOf(expr), absl::OkStatus())

// Passes if `result` has this code, and `text` in its message.
template <typename T>
testing::AssertionResult Fails(const T& result, absl::StatusCode code,
                               const std::string& text = "") {
  const absl::Status status = StatusOf(result);
  if (status.code() == code && status.message().find(text) != std::string::npos) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << "the status is " << status;
}

// Waits up to ten seconds for `condition` to hold.
bool Eventually(const std::function<bool()>& condition);

// A test that runs on each backend. Without a GPU the "cuda" one is skipped.
class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  // The parameter may go on with an underscore and more.
  static std::string backend() { return GetParam().substr(0, GetParam().find('_')); }

  std::unique_ptr<server::Device> device_;
};

#define ON_BACKENDS(suite, ...)                                   \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::Values(__VA_ARGS__), \
                           [](const auto& test) { return test.param; })

}  // namespace gpuferry
