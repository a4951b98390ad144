#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_builder.h"

#include "server/rpc/call_log.h"
#include "server/rpc/admission.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

// Serves each streaming call that the admission admits on a thread of its own, as raw messages.
class StreamServer {
 public:
  struct Route {
    absl::Status (*serve)(const Caller&, StreamCall&);
    Admission::Kind kind = Admission::kStream;
  };
  using Routes = absl::flat_hash_map<std::string, Route>;  // by "/package.Service/Method"

  StreamServer(grpc::ServerBuilder& builder, Engine& engine, Admission& admission, CallLog& log,
               Routes routes, absl::Duration stall_timeout);
  ~StreamServer();

  // Call this once the gRPC server has started.
  void Start();
  // Call this once the gRPC server has shut down. Waits for the calls' threads.
  void Join();

 private:
  void AcceptUntilShutdown();
  // Null once the server has shut down.
  std::shared_ptr<StreamCall> Accept();
  // Gives the call a thread, or says why not.
  absl::Status Admit(const std::shared_ptr<StreamCall>& call);
  void Serve(StreamCall& call, const Route& route, Account& account);
  void Finish(StreamCall& call, const Account* account, const absl::Status& status,
              absl::Duration time);

  Engine& engine_;
  Admission& admission_;
  CallLog& log_;
  const Routes routes_;
  const absl::Duration stall_timeout_;
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> arrivals_;
  // The acceptor's, until gRPC is done with them.
  std::vector<std::shared_ptr<StreamCall>> refused_;
  Stopwatch since_sweep_;
  std::jthread acceptor_;
  absl::Mutex mutex_;
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gpuferry::server
