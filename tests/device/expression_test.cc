#include <numeric>

#include "server/engine/exec/kernel_cache.h"
#include "server/expr/checker.h"
#include "tests/support/backend.h"
#include "tests/support/data.h"

namespace gpuferry::server {
namespace {

class ExpressionTest : public BackendTest {
 protected:
  // Runs on arrays that start `skip` elements past an aligned address.
  std::vector<double> Run(const std::string& text, std::span<const int32_t> values, size_t skip) {
    const Checked checked = Check(text, {{{"x", Dtype::kInt32}}}).value();
    const auto kernel = cache_->Get(checked.program, [] { return absl::OkStatus(); }).value();
    KernelArgs args = {.count = values.size(), .scalars = checked.scalars};
    const size_t results =
        checked.program.reduction == Reduction::kNone ? values.size() : PartialsFor(args);
    // Exactly as large as needed, so that a sanitizer sees any access past the end.
    const auto in = device_->AllocateDevice(4 * (skip + values.size())).value();
    const auto out = device_->AllocateDevice(8 * (skip + results)).value();
    args.inputs = {in->data() + 4 * skip};
    args.output = out->data() + 8 * skip;
    std::vector<double> back(results);
    const auto stream = device_->CreateStream().value();
    EXPECT_OK(
        stream->Copy(in->data() + 4 * skip, std::as_bytes(values).data(), values.size_bytes()));
    EXPECT_OK(stream->Launch(*kernel, args));
    EXPECT_OK(stream->Copy(reinterpret_cast<std::byte*>(back.data()), args.output, 8 * results));
    EXPECT_OK(stream->BlockUntilDone());
    return back;
  }

  std::optional<KernelCache> cache_;
};

TEST_P(ExpressionTest, EachElementCountsOnceAroundEveryBoundary) {
  cache_.emplace(*device_);
  for (const size_t count : Around({2, 4, 512, 1024, 4096, 8192, 2049 * size_t{4096}})) {
    if (count == 0) continue;
    std::vector<int32_t> values(count);
    std::iota(values.begin(), values.end(), 1);
    for (const size_t skip : {0, 1}) {
      EXPECT_TRUE(std::ranges::equal(Run("x * 0.5", values, skip), values, {}, {}, [](int32_t x) {
        return x * 0.5;
      })) << count;
      const std::vector<double> sums = Run("sum(float64(x))", values, skip);
      EXPECT_EQ(std::reduce(sums.begin(), sums.end()), count * (count + 1) / 2);
      EXPECT_EQ(std::ranges::max(Run("max(x - 1e9)", values, skip)),
                static_cast<double>(count) - 1e9);
    }
  }
}

ON_BACKENDS(ExpressionTest, "cpu", "cuda");

}  // namespace
}  // namespace gpuferry::server
