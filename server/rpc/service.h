#pragma once

#include <string>

#include "gpuferry/v1/gpuferry.grpc.pb.h"
#include "server/engine/engine.h"
#include "server/rpc/admission.h"
#include "server/rpc/shm/shm_server.h"
#include "server/rpc/shm/ring_census.h"
#include "server/rpc/grpc/stream_server.h"

namespace gpuferry::server {

// gpuferry.v1.GpuFerry. gRPC calls the unary methods; a StreamServer serves the others.
class Service final : public v1::GpuFerry::Service {
 public:
  struct Options {
    absl::Duration stall_timeout = absl::Seconds(60);
    std::string fallback_reason;
  };

  Service(Engine& engine, Admission& admission, CallLog& log, ShmServer& local, Options options);

  static StreamServer::Routes StreamRoutes();

 private:
  grpc::Status GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest* request,
                             v1::GetServerInfoResponse* response) override;
  grpc::Status CreateBuffer(grpc::ServerContext* context, const v1::CreateBufferRequest* request,
                            v1::CreateBufferResponse* response) override;
  grpc::Status GetBuffer(grpc::ServerContext* context, const v1::GetBufferRequest* request,
                         v1::GetBufferResponse* response) override;
  grpc::Status ListBuffers(grpc::ServerContext* context, const v1::ListBuffersRequest* request,
                           v1::ListBuffersResponse* response) override;
  grpc::Status RenewBuffers(grpc::ServerContext* context, const v1::RenewBuffersRequest* request,
                            v1::RenewBuffersResponse* response) override;
  grpc::Status FreeBuffer(grpc::ServerContext* context, const v1::FreeBufferRequest* request,
                          v1::FreeBufferResponse* response) override;
  grpc::Status OpenLocalSession(grpc::ServerContext* context,
                                const v1::OpenLocalSessionRequest* request,
                                v1::OpenLocalSessionResponse* response) override;
  grpc::Status Copy(grpc::ServerContext* context, const v1::CopyRequest* request,
                    v1::CopyResponse* response) override;
  grpc::Status FusedMultiplyAdd(grpc::ServerContext* context,
                                const v1::FusedMultiplyAddRequest* request,
                                v1::FusedMultiplyAddResponse* response) override;
  grpc::Status Evaluate(grpc::ServerContext* context, const v1::EvaluateRequest* request,
                        v1::EvaluateResponse* response) override;
  grpc::Status CheckExpression(grpc::ServerContext* context,
                               const v1::CheckExpressionRequest* request,
                               v1::CheckExpressionResponse* response) override;
  grpc::Status MeasureOverlap(grpc::ServerContext* context,
                              const v1::MeasureOverlapRequest* request,
                              v1::MeasureOverlapResponse* response) override;

  // Runs `body` if the admission admits the call.
  grpc::Status Admit(grpc::ServerContext* context, const google::protobuf::Message* request,
                     const google::protobuf::Message* response,
                     absl::FunctionRef<absl::Status(const Caller&)> body,
                     Admission::Kind kind = Admission::kUnary);

  Engine& engine_;
  Admission& admission_;
  CallLog& log_;
  ShmServer& local_;
  const Options options_;
  RingCensus rings_;
};

}  // namespace gpuferry::server
