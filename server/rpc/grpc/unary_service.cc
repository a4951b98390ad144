#include "server/rpc/grpc/unary_service.h"

#include "grpcpp/support/method_handler.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/grpc_types.h"
#include "server/rpc/dispatched_call.h"
#include "server/rpc/grpc/grpc_metadata.h"

namespace gpuferry::server {
namespace {

absl::Status Serve(const Facilities& daemon, const Method& method, grpc::ServerContext& context,
                   const grpc::ByteBuffer& request, grpc::ByteBuffer& response) {
  GrpcMetadata metadata(context);
  DispatchedCall call(daemon, metadata, method.path, &method);
  const absl::StatusOr<absl::Cord> wire = FromGrpc(request);
  if (!wire.ok()) return call.Refuse(wire.status());
  const auto interrupt = [&] {
    return context.IsCancelled() ? metadata.WhyCancelled() : absl::OkStatus();
  };
  GF_ASSIGN_OR_RETURN(const absl::Cord reply, call.Serve(*wire, interrupt));
  response = ToGrpc(reply);
  return absl::OkStatus();
}

}  // namespace

// A generated service makes the same calls, once for each of its methods.
UnaryService::UnaryService(const Facilities& daemon) {
  using Handler =
      grpc::internal::RpcMethodHandler<UnaryService, grpc::ByteBuffer, grpc::ByteBuffer>;
  for (const Method& method : MethodTable()) {
    if (method.unary == nullptr) continue;
    const auto serve = [&](UnaryService*, grpc::ServerContext* context,
                           const grpc::ByteBuffer* request, grpc::ByteBuffer* response) {
      return ToGrpc(Serve(daemon, method, *context, *request, *response));
    };
    AddMethod(new grpc::internal::RpcServiceMethod(
        method.path.c_str(), grpc::internal::RpcMethod::NORMAL_RPC, new Handler(serve, this)));
  }
}

}  // namespace gpuferry::server
