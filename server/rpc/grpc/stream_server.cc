#include "server/rpc/grpc/stream_server.h"

#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "server/rpc/grpc/reflection.h"

namespace gpuferry::server {
namespace {

constexpr absl::Duration kSweepPeriod = absl::Milliseconds(5);

void CloseOrWait(GrpcStream& call) {
  while (!call.Close(absl::Milliseconds(100))) {
  }
}

}  // namespace

StreamServer::StreamServer(grpc::ServerBuilder& builder, const Facilities& daemon)
    : daemon_(daemon), arrivals_(builder.AddCompletionQueue(/*is_frequently_polled=*/false)) {
  for (const std::span<const Method> table : {MethodTable(), ReflectionMethods()}) {
    for (const Method& method : table) {
      if (method.stream != nullptr) methods_.emplace(method.path, method);
    }
  }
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
  while (const std::shared_ptr<GrpcStream> call = Accept()) {
    if (const absl::Status refusal = Dispatch(call); !refusal.ok()) {
      call->Finish(refusal);
      refused_.push_back(call);
    }
  }
  for (const auto& call : std::exchange(refused_, {})) CloseOrWait(*call);
}

std::shared_ptr<GrpcStream> StreamServer::Accept() {
  auto call = std::make_shared<GrpcStream>(daemon_.options.stall_timeout);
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

absl::Status StreamServer::Dispatch(const std::shared_ptr<GrpcStream>& stream) {
  const auto method = methods_.find(stream->path());
  auto call =
      std::make_shared<DispatchedCall>(daemon_, stream->metadata(), stream->path(),
                                       method == methods_.end() ? nullptr : &method->second);
  if (!call->admitted().ok()) return call->Refuse(call->admitted());
  try {
    const absl::MutexLock lock(mutex_);
    std::thread([this, own = stream, call]() mutable {
      own->Finish(call->Serve(*own));
      CloseOrWait(*own);
      own.reset();
      call.reset();
      const absl::MutexLock done(mutex_);
      --threads_;
    }).detach();
    ++threads_;
  } catch (const std::system_error& error) {
    return call->Refuse(absl::ResourceExhaustedError(
        absl::StrCat("the daemon cannot start a thread: ", error.what())));
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server
