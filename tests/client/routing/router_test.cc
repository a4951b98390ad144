// A client with several daemons, and daemons that die and come back.

#include <atomic>
#include <csignal>
#include <thread>

#include "absl/strings/str_join.h"

#include "gpuferry/client.h"
#include "tests/support/backend.h"
#include "tests/support/daemon_process.h"
#include "tests/support/data.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

class RouterTest : public testing::TestWithParam<std::string> {
 protected:
  Client Start(size_t count, absl::Duration retry_time = absl::Seconds(20)) {
    std::vector<std::string> addresses;
    while (daemons_.size() < count) {
      addresses.push_back(daemons_.emplace_back(std::make_unique<DaemonProcess>())->address());
    }
    Client client = Client::Connect({.address = absl::StrJoin(addresses, ","),
                                     .transport = GetParam() == "grpc"     ? Transport::kGrpc
                                                  : GetParam() == "direct" ? Transport::kDirect
                                                                           : Transport::kAuto,
                                     .retry_time = retry_time})
                        .value();
    EXPECT_TRUE(Eventually([&] {
      return std::ranges::all_of(client.daemons(), [](const auto& one) { return one.status.ok(); });
    }));
    return client;
  }

  void Restart(size_t index) {
    daemons_[index]->Stop(SIGKILL);
    daemons_[index] = std::make_unique<DaemonProcess>(daemons_[index]->address());
  }

  v1::GetServerInfoResponse InfoOf(size_t index) const {
    return Client::Connect({daemons_[index]->address()}).value().GetServerInfo().value();
  }

  static size_t HomeOf(const Client& client) {
    const std::vector<Client::Daemon> all = client.daemons();
    return std::ranges::find_if(all, &Client::Daemon::home) - all.begin();
  }

  // Restarts daemon 0 once, when `fraction` of a call's bytes have moved.
  CallOptions RestartAt(double fraction) {
    return {.progress = [this, fraction, pending = true](uint64_t done, uint64_t total) mutable {
      if (static_cast<double>(done) >= fraction * static_cast<double>(total) &&
          std::exchange(pending, false))
        Restart(0);
    }};
  }

  std::vector<std::unique_ptr<DaemonProcess>> daemons_;
};

TEST_P(RouterTest, LosingDaemonsUnderLoadFailsNoStatelessCall) {
  const Client client = Start(3);
  std::atomic<int> calls = 0;
  std::vector<std::jthread> threads;
  for (const size_t count : {1, 1000, 50'000, 300'000, 1'200'000, 2'100'000}) {
    threads.emplace_back([&, count](const std::stop_token& stop) {
      const FmaCase<float> data(count, count);
      const std::vector<int32_t> ones(count, 1);
      while (!stop.stop_requested()) {
        std::vector<float> out(count);
        EXPECT_OK(client.FusedMultiplyAdd(data.a, data.b, data.c, out));
        EXPECT_TRUE(data.IsResult(out));
        const auto total = client.Reduce("sum(x)", {{"x", ones}});
        ASSERT_OK(total);
        EXPECT_EQ(total->AsDouble(), count);
        calls += count > 1'000'000 ? 1 : 0;
      }
    });
  }
  const auto goes_on = [&] { return Eventually([&, goal = calls + 4] { return calls >= goal; }); };
  ASSERT_TRUE(goes_on());
  for (size_t i = 0; i < 3; ++i) EXPECT_GT(InfoOf(i).jobs_started(), 0);
  daemons_[0]->Stop(SIGKILL);
  ASSERT_TRUE(goes_on());
  daemons_[1]->Stop(SIGTERM);
  ASSERT_TRUE(goes_on());
  Restart(0);
  EXPECT_TRUE(Eventually([&] { return InfoOf(0).jobs_started() > 0; }));
}

TEST_P(RouterTest, BuffersStayOnOneDaemonWithAllTheirStripes) {
  const Client client = Start(3, absl::Milliseconds(50));
  const FmaCase<float> data(2'100'000, 1);
  const Buffer a = client.Upload(data.a).value();
  const Buffer b = client.Upload(data.b).value();
  std::vector<float> out(data.a.size());
  for (int i = 0; i < 3; ++i) ASSERT_OK(client.FusedMultiplyAdd(a, b, data.c, out));
  EXPECT_TRUE(data.IsResult(out));
  const size_t home = HomeOf(client);
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(InfoOf(i).jobs_started() > 0, i == home);

  daemons_[home]->Stop(SIGKILL);
  EXPECT_TRUE(Fails(client.Download(a, out), StatusCode::kUnavailable));
  const Buffer c = client.Upload(data.c).value();
  EXPECT_NE(HomeOf(client), home);
  EXPECT_TRUE(Fails(client.Copy(c, a), StatusCode::kFailedPrecondition, "one daemon"));
  Restart(home);
  EXPECT_TRUE(Eventually(
      [&] { return Fails(client.Download(a, out), StatusCode::kNotFound, "restarted"); }));
  EXPECT_EQ(client.ListBuffers()->size(), 1);
}

TEST_P(RouterTest, AHomeThatIsBackAtOnceIsKeptAndOwnsUpToItsLoss) {
  const Client client = Start(3);
  const size_t home = HomeOf(client);
  std::swap(daemons_[0], daemons_[home]);
  daemons_[1]->Stop(SIGKILL);
  const std::vector<uint8_t> bytes = RandomBytes(48 * kMiB, 1);
  const Buffer buffer = client.CreateBuffer({Dtype::kUint8, {bytes.size()}}).value();
  EXPECT_TRUE(Fails(client.UploadInto(bytes, buffer, RestartAt(0.01)), StatusCode::kUnavailable));
  EXPECT_TRUE(Fails(client.GetBuffer(buffer.id()), StatusCode::kNotFound, "restarted"));
  EXPECT_OK(client.ListBuffers());  // It learns the new instance id.
  EXPECT_EQ(HomeOf(client), home);
  EXPECT_TRUE(Fails(client.GetBuffer(buffer.id()), StatusCode::kNotFound, "restarted"));
}

TEST_P(RouterTest, OnlyWhatIsSafeIsRepeatedAfterARestart) {
  const Client client = Start(1);
  const FmaCase<float> data(12 * kMiB, 1);
  std::vector<float> out(data.a.size());
  EXPECT_OK(client.FusedMultiplyAdd(data.a, data.b, data.c, out, RestartAt(0.3)));
  EXPECT_TRUE(data.IsResult(out));

  const Buffer buffer = client.Upload(data.a, RestartAt(0.01)).value();
  EXPECT_OK(client.Download(buffer, out));
  EXPECT_EQ(std::memcmp(out.data(), data.a.data(), buffer.info().size_bytes), 0);
  // A second attempt would be NOT_FOUND.
  EXPECT_TRUE(Fails(client.UploadInto(data.a, buffer, RestartAt(0.01)), StatusCode::kUnavailable));
  EXPECT_TRUE(Fails(client.Download(buffer, out), StatusCode::kNotFound, "restarted"));
}

TEST_P(RouterTest, ANewResultIsMadeAgainButAWriteSaysWhyItFailed) {
  const Client client = Start(1);
  const std::vector<float> x(12 * kMiB, 1);
  const Buffer made = client.EvaluateToBuffer("x + 1", {{"x", x}}, RestartAt(0.01)).value();
  EXPECT_EQ(client.Reduce("min(y)", {{"y", made}}).value().AsDouble(), 2);
  EXPECT_EQ(client.ListBuffers().value().size(), 1);

  const absl::Status status = client.Evaluate("x + 1", {{"x", x}}, made, RestartAt(0.01));
  EXPECT_TRUE(Fails(status, StatusCode::kUnavailable));
  // The first stripe to fail may be one that was still connecting.
  EXPECT_THAT(std::string(status.message()),
              testing::ContainsRegex("the daemon (went away|restarted)|Connection refused"));
}

TEST_P(RouterTest, WorkInPlaceIsNeverAppliedTwice) {
  const Client client = Start(1);
  std::vector<float> x(48 * kMiB, 1);
  EXPECT_TRUE(Fails(client.Evaluate("x + 1", {{"x", x}}, x, RestartAt(0.55)),
                    StatusCode::kUnavailable, "partly written"));
  EXPECT_EQ(std::ranges::max(x), 2);

  x.assign(100'000, 1);
  Restart(0);
  EXPECT_OK(client.Evaluate("x + 1", {{"x", x}}, x));  // Nothing was written before the failure.
  EXPECT_EQ(x, std::vector<float>(x.size(), 2));
}

TEST_P(RouterTest, AMapDeliversEachItemOnceAcrossRestarts) {
  const Client client = Start(1);
  const std::vector<int64_t> ones(20'000, 1);
  uint64_t given = 0;
  uint64_t delivered = 0;
  const auto next = [&]() -> absl::StatusOr<std::optional<Item>> {
    if (given == 2500) return absl::UnavailableError("the user's own");
    return Item{{{"x", std::span(ones).first(ones.size() - given++)}}};
  };
  const auto deliver = [&](const ItemResult& result) {
    EXPECT_EQ(result.index, delivered);
    EXPECT_EQ(result.number().AsDouble(), ones.size() - delivered);
    if (++delivered % 1000 == 10) Restart(0);
    return absl::OkStatus();
  };
  EXPECT_TRUE(Fails(client.Map("sum(x)", {}, next, deliver), StatusCode::kUnavailable,
                    "item 2500: the user's own"));
  EXPECT_EQ(delivered, given);
}

TEST_P(RouterTest, EachDaemonHasItsOwnRetryTime) {
  const Client client = Start(3, absl::Milliseconds(500));
  const std::vector<uint8_t> bytes = RandomBytes(48 * kMiB, 1);
  int killed = 0;
  const auto kill_the_home = [&, dead = daemons_.size()](uint64_t, uint64_t) mutable {
    if (killed == 2 || HomeOf(client) == dead) return;
    if (++killed == 2) absl::SleepFor(absl::Milliseconds(600));
    dead = HomeOf(client);
    daemons_[dead]->Stop(SIGKILL);
  };
  EXPECT_OK(client.Upload(bytes, {.progress = kill_the_home}));
  EXPECT_EQ(killed, 2);
}

TEST_P(RouterTest, TheClientOfTheHomeNamesItAndStaysWithIt) {
  const Client client = Start(2);
  const Client one = client.Home();
  const size_t home = HomeOf(client);
  EXPECT_EQ(one.address(), daemons_[home]->address());
  EXPECT_EQ(one.GetServerInfo()->instance_id(), InfoOf(home).instance_id());
  daemons_[home]->Stop(SIGKILL);
  EXPECT_TRUE(Fails(one.GetServerInfo(), StatusCode::kUnavailable));
}

TEST_P(RouterTest, ThreadsMapAndDropBuffersThroughOneClient) {
  const Client client = Start(2);
  const std::vector<int32_t> ones(1'000'000, 1);
  const auto work = [&] {
    size_t given = 0;
    const auto next = [&]() -> std::optional<Item> {  // streamed, packed and alone
      if (++given > 30) return std::nullopt;
      return Item{{{"x", std::span(ones).first(given * given * given * 37)}}};
    };
    EXPECT_OK(client.Map("x", {}, next, [&](const ItemResult& result) {
      EXPECT_EQ(std::memcmp(result.bytes.data(), ones.data(), result.bytes.size()), 0);
      return client.Upload(ones, MemoryKind::kHost).status();
    }));
  };
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  EXPECT_TRUE(Eventually([&] { return client.ListBuffers()->empty(); }));
}

TEST_P(RouterTest, RetriesEndAtTheDeadlineOrWhenCancelled) {
  const Client client = Start(2, absl::Hours(1));
  daemons_.clear();
  EXPECT_FALSE(client.GetServerInfo({absl::Now() + absl::Milliseconds(100)}).ok());
  std::stop_source source;
  const std::jthread canceller([&] {
    absl::SleepFor(absl::Milliseconds(100));
    source.request_stop();
  });
  EXPECT_TRUE(Fails(client.ListBuffers({.stop = source.get_token()}), StatusCode::kCancelled));
}

INSTANTIATE_TEST_SUITE_P(, RouterTest, testing::Values("direct", "grpc", "auto"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace gpuferry
