#include "server/engine/memory/buffer_table.h"

#include <random>

#include "absl/time/clock.h"

#include "server/device/cpu/cpu_device.h"
#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

using absl::StatusCode;

class BufferTableTest : public testing::Test {
 protected:
  std::string Create(BufferTable& table, uint64_t size, bool pending = false) {
    return table.Publish(table.Allocate(account_, {Dtype::kUint8, {size}}).value(), pending).id;
  }

  std::unique_ptr<Device> device_ = OpenCpuDevice();
  Account account_;
  Allocator allocator_{*device_, 1000, 1000};
  BufferTable table_{allocator_, absl::Hours(1)};
};

TEST_F(BufferTableTest, MemoryOutlivesAFreeDuringUse) {
  const std::string id = Create(table_, 600);
  BufferRef open = table_.Open(account_, id).value();
  ASSERT_OK(table_.Free(account_, id));
  EXPECT_TRUE(Fails(table_.Open(account_, id), StatusCode::kNotFound, "freed"));
  EXPECT_TRUE(
      Fails(table_.Allocate(account_, {Dtype::kUint8, {600}}), StatusCode::kResourceExhausted));
  open.reset();
  EXPECT_EQ(allocator_.device_budget().used(), 0);
}

TEST_F(BufferTableTest, OnlyIdleBuffersExpire) {
  BufferTable table(allocator_, absl::Milliseconds(100));
  const BufferRef held = table.Allocate(account_, {Dtype::kUint8, {1}}).value();
  table.Publish(held);
  const std::string idle = Create(table, 10);
  EXPECT_TRUE(Eventually([&] { return allocator_.device_budget().used() == 1; }));
  EXPECT_TRUE(Fails(table.Describe(account_, idle), StatusCode::kNotFound, "expired"));
  EXPECT_OK(table.Describe(account_, held->id));
}

TEST_F(BufferTableTest, AnIdFromAnotherRunSaysSo) {
  BufferTable other(allocator_, absl::Hours(1));
  EXPECT_TRUE(Fails(table_.Open(account_, Create(other, 1)), StatusCode::kNotFound, "restarted"));
}

TEST_F(BufferTableTest, APendingBufferNeedsEveryByte) {
  const std::string id = Create(table_, 100, /*pending=*/true);
  const BufferRef buffer = table_.OpenForUpload(account_, id).value();
  EXPECT_TRUE(table_.FinishUpload(*buffer, 0, 50)->pending);
  EXPECT_TRUE(table_.FinishUpload(*buffer, 0, 50)->pending);
  EXPECT_TRUE(Fails(table_.Open(account_, id), StatusCode::kFailedPrecondition, "50 of 100"));
  EXPECT_TRUE(table_.List(account_, 0, "")->buffers.empty());
  EXPECT_FALSE(table_.FinishUpload(*buffer, 40, 60)->pending);
  table_.FailUpload(*buffer);
  EXPECT_OK(table_.Open(account_, id));
}

TEST_F(BufferTableTest, AStripeOfADiscardedBufferFails) {
  const BufferRef buffer =
      table_.OpenForUpload(account_, Create(table_, 100, /*pending=*/true)).value();
  table_.FailUpload(*buffer);
  EXPECT_TRUE(Fails(table_.FinishUpload(*buffer, 0, 100), StatusCode::kNotFound, "discarded"));
}

TEST_F(BufferTableTest, PagesSurviveFreesInBetween) {
  std::vector<std::string> ids(7);
  for (std::string& id : ids) id = Create(table_, 1);
  std::vector<std::string> listed;
  std::string token;
  do {
    const BufferTable::Page page = table_.List(account_, 3, token).value();
    for (const BufferInfo& info : page.buffers) listed.push_back(info.id);
    ASSERT_OK(table_.Free(account_, listed.back()));
    token = page.next_token;
  } while (!token.empty());
  EXPECT_EQ(listed, ids);
}

TEST_F(BufferTableTest, LimitsTheNumberOfBuffers) {
  for (uint32_t i = 0; i < BufferTable::kMaxBuffers; ++i) Create(table_, 0);
  EXPECT_TRUE(Fails(table_.Allocate(account_, {Dtype::kUint8, {0}}), StatusCode::kResourceExhausted,
                    "65536"));
}

TEST_F(BufferTableTest, TheMemoryOfEndedSessionsIsNeverInTheWay) {
  constexpr uint64_t kSlots = 16;
  // One more, for the buffer that the reaper may have in hand.
  Allocator allocator(*device_, 0, (kSlots + 1) * 256 * kKiB);
  BufferTable table(allocator, absl::Hours(1));
  for (int session = 0; session < 20; ++session) {
    for (uint64_t slot = 0; slot < kSlots; ++slot) {
      UniqueFd file;
      const auto buffer =
          table.AllocateShared(account_, {Dtype::kUint8, {256 * kKiB}}, "session", file);
      ASSERT_OK(buffer);
      table.Publish(*buffer);
    }
    table.FreeOwnedBy("session");
  }
  EXPECT_TRUE(Eventually([&] { return allocator.host_budget().used() == 0; }));
}

TEST_F(BufferTableTest, PagesHoldOnlyTheAccountsOwn) {
  Account other("other");
  const BufferRef theirs = table_.Allocate(other, {Dtype::kUint8, {1}}).value();
  const std::string mine = Create(table_, 1);
  table_.Publish(theirs);
  for (const auto& [account, id] : {std::pair(&account_, mine), std::pair(&other, theirs->id)}) {
    const BufferTable::Page page = table_.List(*account, 1, "").value();
    EXPECT_THAT(page.buffers, testing::ElementsAre(testing::Field(&BufferInfo::id, id)));
    EXPECT_EQ(page.next_token, "");
  }
  EXPECT_OK(table_.Free(other, theirs->id));
}

TEST(Coverage, AgreesWithABitmap) {
  for (int seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    Coverage coverage;
    std::vector<char> bitmap(120);
    for (int i = 0; i < 20; ++i) {
      const uint64_t begin = random() % 100;
      const uint64_t size = random() % 15;
      coverage.Add(begin, begin + size);
      std::fill_n(&bitmap[begin], size, 1);
      ASSERT_EQ(coverage.bytes(), std::ranges::count(bitmap, 1));
    }
  }
}

}  // namespace
}  // namespace gpuferry::server
