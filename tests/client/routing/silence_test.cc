// A daemon that stands still with its connections open.

#include <sys/wait.h>

#include <csignal>

#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"

#include "gpuferry/client.h"
#include "gpuferry/v1/gpuferry.grpc.pb.h"
#include "gpuferry/wire/transport.h"
#include "tests/support/backend.h"
#include "tests/support/daemon_process.h"

namespace gpuferry {
namespace {

using absl::StatusCode;

class SilenceTest : public testing::Test {
 protected:
  void Freeze() const {
    kill(daemon_->pid(), SIGSTOP);
    waitpid(daemon_->pid(), nullptr, WUNTRACED);
  }

  std::optional<DaemonProcess> daemon_ = std::make_optional<DaemonProcess>();
};

TEST_F(SilenceTest, KeepaliveEndsACall) {
  grpc::ChannelArguments arguments;
  for (const auto& [name, value] : TransportArguments())  // 40 s become 2
    arguments.SetInt(name, std::string_view(name).ends_with("_ms") ? value / 20 : value);
  v1::GpuFerry::Stub stub(
      grpc::CreateCustomChannel(daemon_->address(), grpc::InsecureChannelCredentials(), arguments));
  const auto ask = [&] {
    grpc::ClientContext context;
    context.set_deadline(absl::ToChronoTime(absl::Now() + absl::Seconds(20)));
    v1::GetServerInfoResponse info;
    return stub.GetServerInfo(&context, {}, &info).error_code();
  };
  ASSERT_EQ(ask(), grpc::StatusCode::OK);
  Freeze();
  EXPECT_EQ(ask(), grpc::StatusCode::UNAVAILABLE);
}

TEST_F(SilenceTest, AForkedChildCannotTakeItsParentsReply) {
  const Client client = Client::Connect({.address = daemon_->address()}).value();
  EXPECT_OK(client.CheckDirect());
  const pid_t child = fork();
  if (child == 0) _exit(static_cast<int>(client.GetBuffer("none").status().code()));
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(StatusCode{WEXITSTATUS(status)}, StatusCode::kFailedPrecondition);
  EXPECT_EQ(client.GetBuffer("none").status().code(), StatusCode::kNotFound);
}

TEST_F(SilenceTest, ARetryWaitsNoLongerThanTheRetryTime) {
  const Client client = Client::Connect({.address = daemon_->address(),
                                         .connections = 1,
                                         .transport = Transport::kGrpc,
                                         .retry_time = absl::Milliseconds(500)})
                            .value();
  const std::vector<uint8_t> x(48 * kMiB);
  std::optional<Stopwatch> frozen;
  const auto replace = [&](uint64_t, uint64_t) {
    if (frozen) return;
    const std::string address = daemon_->address();
    daemon_.reset();
    daemon_.emplace(address);
    Freeze();
    frozen.emplace();
  };
  EXPECT_TRUE(
      Fails(client.Reduce("sum(x)", {{"x", x}}, {.progress = replace}), StatusCode::kUnavailable));
  EXPECT_LT(frozen->elapsed(), absl::Seconds(10));
}

TEST_F(SilenceTest, AClientThatTimedOutEndsSoon) {
  std::optional<Client> client = Client::Connect({daemon_->address()}).value();
  Buffer buffer = client->CreateBuffer({Dtype::kUint8, {1}}).value();
  Freeze();
  EXPECT_TRUE(Fails(client->GetServerInfo({absl::Now() + absl::Milliseconds(50)}),
                    StatusCode::kDeadlineExceeded));
  const Stopwatch watch;
  client.reset();
  buffer = {};
  EXPECT_LT(watch.elapsed(), absl::Seconds(4));
}

TEST_F(SilenceTest, FreesHoldUpNoCallAndStayQueued) {
  const Client client = Client::Connect({daemon_->address()}).value();
  const std::vector<float> x(100'000);
  std::vector<Buffer> buffers(20);
  for (size_t i = 0; i < buffers.size(); ++i)
    buffers[i] = client.Upload(x, i % 2 == 0 ? MemoryKind::kDevice : MemoryKind::kShared).value();
  Freeze();
  const Stopwatch watch;
  buffers.clear();
  const auto soon = [] { return CallOptions{absl::Now() + absl::Milliseconds(100)}; };
  EXPECT_TRUE(Fails(client.ListBuffers(soon()), StatusCode::kDeadlineExceeded));
  EXPECT_TRUE(Fails(client.Reduce("sum(x)", {{"x", x}}, soon()), StatusCode::kDeadlineExceeded));
  EXPECT_LT(watch.elapsed(), absl::Seconds(5));
  kill(daemon_->pid(), SIGCONT);
  // The failed call's slot goes too.
  EXPECT_TRUE(
      Eventually([&] { return client.GetServerInfo().value().usage().host_memory_bytes() == 0; }));
  EXPECT_TRUE(client.ListBuffers().value().empty());
}

}  // namespace
}  // namespace gpuferry
