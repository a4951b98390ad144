#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/synchronization/mutex.h"
#include "grpcpp/server_builder.h"

#include "server/rpc/dispatched_call.h"
#include "server/rpc/grpc/grpc_stream.h"

namespace gpuferry::server {

// Serves each streaming call that is admitted on a thread of its own.
class StreamServer {
 public:
  StreamServer(grpc::ServerBuilder& builder, const Facilities& daemon);
  ~StreamServer();

  // Call this once the gRPC server has started.
  void Start();
  // Call this once the gRPC server has shut down. Waits for the calls' threads.
  void Join();

 private:
  void AcceptUntilShutdown();
  // Null once the server has shut down.
  std::shared_ptr<GrpcStream> Accept();
  // Gives the call a thread, or says why not.
  absl::Status Dispatch(const std::shared_ptr<GrpcStream>& stream);

  const Facilities& daemon_;
  absl::flat_hash_map<std::string, Method> methods_;  // by path
  grpc::AsyncGenericService service_;
  std::unique_ptr<grpc::ServerCompletionQueue> arrivals_;
  // The acceptor's, until gRPC is done with them.
  std::vector<std::shared_ptr<GrpcStream>> refused_;
  Stopwatch since_sweep_;
  std::jthread acceptor_;
  absl::Mutex mutex_;
  int threads_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace gpuferry::server
