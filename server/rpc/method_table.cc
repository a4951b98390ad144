#include "server/rpc/method_table.h"

#include <array>

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/handlers/benchmarks.h"
#include "server/rpc/handlers/buffers.h"
#include "server/rpc/handlers/compute/compute.h"
#include "server/rpc/handlers/identities.h"
#include "server/rpc/handlers/program/session_stream.h"
#include "server/rpc/handlers/server_info.h"
#include "server/rpc/handlers/transfers.h"

namespace gpuferry::server {
namespace {

template <typename Request, typename Response>
absl::StatusOr<absl::Cord> ParseAndServe(absl::Status (*serve)(const CallInfo&, const Request&,
                                                               Response&),
                                         const CallInfo& call, const absl::Cord& wire) {
  Request request;
  Response response;
  GF_RETURN_IF_ERROR(Parse(wire, request));
  GF_RETURN_IF_ERROR(serve(call, request, response));
  return Serialize(response);
}

template <auto kServe>
Method Unary(const char* name, Admission::Kind kind = Admission::kUnary) {
  return {MethodPath(name), kind, [](const CallInfo& call, const absl::Cord& wire) {
            return ParseAndServe(kServe, call, wire);
          }};
}

template <auto kServe>
Method Streaming(const char* name, Admission::Kind kind = Admission::kStream) {
  return {MethodPath(name), kind, nullptr, kServe};
}

}  // namespace

std::span<const Method> MethodTable() {
  static const auto& table = *new std::array{
      Unary<ServeGetServerInfo>("GetServerInfo", Admission::kHousekeeping),
      Unary<ServeCreateBuffer>("CreateBuffer"),
      Unary<ServeGetBuffer>("GetBuffer"),
      Unary<ServeListBuffers>("ListBuffers"),
      Unary<ServeRenewBuffers>("RenewBuffers", Admission::kHousekeeping),
      Unary<ServeFreeBuffer>("FreeBuffer", Admission::kHousekeeping),
      Unary<ServeOpenLocalSession>("OpenLocalSession"),
      Unary<ServeCopy>("Copy"),
      Streaming<ServeUpload>("Upload"),
      Streaming<ServeDownload>("Download"),
      Unary<ServeFma>("FusedMultiplyAdd"),
      Streaming<ServeStreamFma>("StreamFusedMultiplyAdd"),
      Unary<ServeEvaluate>("Evaluate"),
      Unary<ServeCheckExpression>("CheckExpression"),
      Streaming<ServeStreamEvaluate>("StreamEvaluate"),
      Streaming<ServeRunSession>("RunSession", Admission::kSession),
      Streaming<ServeMeasureTransfers>("MeasureTransfers"),
      Unary<ServeMeasureOverlap>("MeasureOverlap"),
      Streaming<ServeMeasureNetwork>("MeasureNetwork"),
      Unary<ServeListIdentities>("ListIdentities", Admission::kHousekeeping),
      Unary<ServeEvictIdentity>("EvictIdentity", Admission::kHousekeeping),
  };
  return table;
}

}  // namespace gpuferry::server
