#include "server/expr/trace/tracer.h"

#include "absl/strings/str_cat.h"

#include "tests/expr/null_runtime.h"
#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

class TracerTest : public testing::Test {
 protected:
  TracerTest() {
    EXPECT_OK(tracer_.Bind("x", Object(runtime_.graph.Stored({Dtype::kFloat32, {4, 5}}))));
  }

  NullRuntime runtime_;
  Tracer tracer_{runtime_.graph};
};

TEST_F(TracerTest, OnlyShapesThatDependOnDataAndPythonNumbersWait) {
  EXPECT_OK(
      tracer_.Run("x[x > 0] = 1; x[x > 0] *= 2; x[x[:, 0] > 0] = x[0]; x[argmax(x[:, 0])] = 0\n"
                  "x[[0, 0]] = x[:2]; add.at(x, [1, 1], 2); y = x[True] + x[1, 2]"));
  EXPECT_EQ(runtime_.reads, 0);
  EXPECT_OK(tracer_.Run("y = x[x > 0]; k = float(x[0, 0])"));
  EXPECT_EQ(runtime_.reads, 2);
}

TEST_F(TracerTest, NoWorkIsRecordedOnceTheCallerHasGone) {
  std::string text = "y = x";
  for (int i = 0; i < 50000; ++i) text += " + x";
  runtime_.patience = 3;
  EXPECT_TRUE(absl::IsCancelled(tracer_.Run(text + "; z = x + 1")));
  runtime_.patience = SIZE_MAX;
  for (const char* name : {"y", "z"})
    EXPECT_EQ(tracer_.Evaluate(name)->As<Array>()->Read().node->kind, Node::kFailed) << name;
}

TEST_F(TracerTest, NamesAreLimited) {
  for (size_t i = 1; i < kMaxNames; ++i)
    ASSERT_TRUE(tracer_.Bind(absl::StrCat("n", i), Object(None())).ok());
  EXPECT_TRUE(Fails(tracer_.Run("y = 1"), absl::StatusCode::kInvalidArgument, "up to 65536 names"));
  EXPECT_OK(tracer_.Run("n1 = 1; del n2; y = 1"));
}

TEST_F(TracerTest, ATextPastTheLimitRunsNoStatement) {
  const std::string text = "y = 1" + std::string(kMaxProgramBytes, ' ');
  EXPECT_TRUE(Fails(tracer_.Run(text), absl::StatusCode::kInvalidArgument, "longer than"));
  EXPECT_EQ(KindOf(tracer_.Evaluate("y").status()), ErrorKind::kName);
}

}  // namespace
}  // namespace gpuferry::server
