#include "server/device/host_memory.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

namespace gpuferry::server {
namespace {

constexpr uint64_t kHuge = Mapping::kHugePageBytes;

uint64_t MappedPages() {
  uint64_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  return pages;
}

class SealedFileTest : public testing::TestWithParam<uint64_t> {};

TEST_P(SealedFileTest, HasAllItsPagesAndReadsAsZero) {
  const uint64_t size = GetParam();
  for (int round = 0; round < 3; ++round) {  // Later ones are likely to get the same memory.
    const UniqueFd file = CreateSealedFile(size).value();
    struct stat status{};
    ASSERT_EQ(fstat(file.get(), &status), 0);
    EXPECT_EQ(status.st_size, size);
    EXPECT_GE(status.st_blocks * 512, size);

    const Mapping mine = Mapping::Shared(size, file.get()).value();
    const Mapping theirs = Mapping::Shared(size, file.get()).value();
    EXPECT_EQ(std::ranges::count(theirs.bytes(), std::byte{0}), size);
    std::ranges::fill(mine.bytes(), std::byte{7});
    EXPECT_EQ(std::ranges::count(theirs.bytes(), std::byte{7}), size);
  }
}

INSTANTIATE_TEST_SUITE_P(AroundHugePages, SealedFileTest,
                         testing::Values(1, kHuge - 1, kHuge, kHuge + 1, 35 * kHuge + 5000));

TEST(SharedMappingTest, IsAlignedAndGivesBackItsMargins) {
  const UniqueFd file = CreateSealedFile(kHuge + 1).value();
  const uint64_t before = MappedPages();
  for (int i = 0; i < 1000; ++i) {
    const Mapping mapping = Mapping::Shared(kHuge + 1, file.get()).value();
    ASSERT_EQ(reinterpret_cast<uintptr_t>(mapping.bytes().data()) % kHuge, 0);
  }
  // Other threads may map memory too. The margins together are ten times this.
  EXPECT_LT(MappedPages(), before + 100 * kHuge / 4096);
}

}  // namespace
}  // namespace gpuferry::server
