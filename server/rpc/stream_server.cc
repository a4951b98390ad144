#include "server/rpc/stream_server.h"

#include <system_error>

#include "absl/strings/str_cat.h"

#include "gpuferry/text.h"
#include "gpuferry/timing.h"

namespace gpuferry::server {

StreamServer::StreamServer(grpc::ServerBuilder& builder, Engine& engine, Gate& gate, CallLog& log,
                           Routes routes, absl::Duration stall_timeout)
    : engine_(engine),
      gate_(gate),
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
  while (true) {
    auto call = std::make_shared<StreamCall>(stall_timeout_);
    if (!call->Accept(service_, *arrivals_)) return;
    try {
      const absl::MutexLock lock(mutex_);
      std::thread([this, call]() mutable {
        Serve(*call);
        call.reset();
        const absl::MutexLock done(mutex_);
        --threads_;
      }).detach();
      ++threads_;
    } catch (const std::system_error& error) {
      call->Finish(absl::ResourceExhaustedError(
          absl::StrCat("the daemon cannot start a thread: ", error.what())));
    }
  }
}

void StreamServer::Serve(StreamCall& call) {
  const Stopwatch watch;
  const std::string_view path = call.context().method();
  const auto route = routes_.find(path);
  const bool known = route != routes_.end();
  const absl::StatusOr<Gate::Pass> pass =
      gate_.Admit(call.context(), known ? route->second.kind : Gate::kHousekeeping);
  const absl::Status status =
      !pass.ok() ? pass.status()
      : known ? route->second.serve({engine_, pass->account, [&call] { return call.Poll(); }}, call)
              : absl::UnimplementedError(absl::StrCat("this daemon has no method ", Quote(path)));
  log_.Record(call.context(),
              {path.substr(path.rfind('/') + 1), pass.ok() ? &pass->account : nullptr, status,
               watch.elapsed(), call.bytes_in(), call.bytes_out()});
  call.Finish(status);
}

}  // namespace gpuferry::server
