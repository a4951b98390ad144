// Runs the C++ in the manual, which CMake has cut out of the pages.

#include <cstdlib>

#include "tests/support/service.h"

namespace readme {
#include "docs/README.inc"
}  // namespace readme

namespace pages {
#include "docs/expressions.inc"
#include "docs/sessions.inc"
#include "docs/shared-memory.inc"
}  // namespace pages

namespace gpuferry {
namespace {

using DocsTest = ServiceTest;

TEST_P(DocsTest, TheExamplesRun) {
  transport_ = Transport::kAuto;
  Start();
  setenv("GPUFERRY_SERVER", client_->address().c_str(), /*replace=*/1);
  EXPECT_OK(readme::Run());
  unsetenv("GPUFERRY_SERVER");
  EXPECT_OK(pages::Run(*client_));
  const std::vector<double> x = {1, 2, 6};
  EXPECT_EQ(pages::Spread(*client_, client_->Upload(x).value(), 3).value(), 14);
  const std::vector<double> diagonal = {3, 0, 0, 1};
  EXPECT_NEAR(pages::LargestEigenvalue(*client_, {diagonal, {2, 2}}).value(), 3, 1e-9);
}

ON_BACKENDS_AND_CARRIERS(DocsTest);

}  // namespace
}  // namespace gpuferry
