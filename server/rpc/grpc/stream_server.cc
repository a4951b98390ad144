#include "server/rpc/grpc/stream_server.h"

#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/timing.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Milliseconds(5);

void CloseOrWait(StreamCall& call) {
  while (!call.Close(absl::Milliseconds(100))) {
  }
}

}  // namespace

StreamServer::StreamServer(grpc::ServerBuilder& builder, Engine& engine, Admission& admission, CallLog& log,
                           Routes routes, absl::Duration stall_timeout)
    : engine_(engine),
      admission_(admission),
      log_(log),
      routes_(std::move(routes)),
      stall_timeout_(stall_timeout),
      arrivals_(builder.AddCompletionQueue(/*is_frequently_polled=*/false)) {
  builder.RegisterAsyncGenericService(&service_);
}

StreamServer::~StreamServer() {
  arrivals_->Shutdown();
  void* tag = nullptr;
  for (bool ok = false; arrivals_->Next(&tag, &ok);) {
  }
}

void StreamServer::Start() {
  acceptor_ = std::jthread([this] { AcceptUntilShutdown(); });
}

void StreamServer::Join() {
  if (acceptor_.joinable()) acceptor_.join();
  const auto idle = [this] { return threads_ == 0; };
  const absl::MutexLock lock(mutex_, absl::Condition(&idle));
}

void StreamServer::AcceptUntilShutdown() {
  while (const std::shared_ptr<StreamCall> call = Accept()) {
    if (const absl::Status refusal = Admit(call); !refusal.ok()) {
      Finish(*call, nullptr, refusal, absl::ZeroDuration());
      refused_.push_back(call);
    }
  }
  for (const auto& call : std::exchange(refused_, {})) CloseOrWait(*call);
}

std::shared_ptr<StreamCall> StreamServer::Accept() {
  auto call = std::make_shared<StreamCall>(stall_timeout_);
  call->Request(service_, *arrivals_);
  while (true) {
    if (since_sweep_.elapsed() >= kSweepPeriod) {
      std::erase_if(refused_, [](const auto& one) { return one->Close(absl::ZeroDuration()); });
      since_sweep_ = Stopwatch();
    }
    void* tag = nullptr;
    bool ok = false;
    const absl::Time wake = refused_.empty() ? absl::InfiniteFuture() : absl::Now() + kSweepPeriod;
    if (arrivals_->AsyncNext(&tag, &ok, absl::ToChronoTime(wake)) == grpc::CompletionQueue::TIMEOUT)
      continue;
    if (!ok) return nullptr;
    call->Begin();
    return call;
  }
}

absl::Status StreamServer::Admit(const std::shared_ptr<StreamCall>& call) {
  const std::string& path = call->context().method();
  const auto route = routes_.find(path);
  const bool known = route != routes_.end();
  GF_ASSIGN_OR_RETURN(Admission::Pass pass, admission_.Admit(call->context(), known ? route->second.kind
                                                                          : Admission::kHousekeeping));
  if (!known)
    return absl::UnimplementedError(absl::StrCat("this daemon has no method ", Quote(path)));
  try {
    const absl::MutexLock lock(mutex_);
    std::thread([this, route, own = call, held = std::optional(std::move(pass))]() mutable {
      Serve(*own, route->second, *held->account);
      own.reset();
      held.reset();
      const absl::MutexLock done(mutex_);
      --threads_;
    }).detach();
    ++threads_;
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the daemon cannot start a thread: ", error.what()));
  }
  return absl::OkStatus();
}

void StreamServer::Serve(StreamCall& call, const Route& route, Account& account) {
  const Stopwatch watch;
  const absl::Status status =
      call.Flush(route.serve({engine_, account, [&call] { return call.Poll(); }}, call));
  Finish(call, &account, status, watch.elapsed());
  CloseOrWait(call);
}

// The call is counted before its client can learn of its end.
void StreamServer::Finish(StreamCall& call, const Account* account, const absl::Status& status,
                          absl::Duration time) {
  const std::string_view path = call.context().method();
  log_.Record(call.context(), {path.substr(path.rfind('/') + 1), account, status, time,
                               call.bytes_in(), call.bytes_out()});
  call.Finish(status);
}

}  // namespace gpuferry::server
