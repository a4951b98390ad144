#include "server/rpc/handlers/buffers.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/shm_sessions.h"

namespace gpuferry::server {
namespace {

absl::StatusOr<BufferInfo> Create(const CallInfo& call, const v1::CreateBufferRequest& request) {
  GF_ASSIGN_OR_RETURN(const ArraySpec spec, FromProto(request.spec()));
  GF_ASSIGN_OR_RETURN(const MemoryKind kind, FromProto(request.kind()));
  if (kind == MemoryKind::kShared) {
    if (request.pending()) return absl::InvalidArgumentError("a shared buffer cannot be pending");
    return call.daemon.shm.CreateBuffer(call, request.session_id(), spec);
  }
  GF_ASSIGN_OR_RETURN(const BufferRef buffer,
                      call.engine.buffers().Allocate(call.account, spec, kind));
  GF_RETURN_IF_ERROR(call.interrupt());
  buffer->ExtendTtl(call.asked_ttl);
  return request.pending() && !request.session_id().empty()
             ? call.daemon.shm.PublishPending(buffer, request.session_id())
             : call.engine.buffers().Publish(buffer, request.pending());
}

}  // namespace

absl::Status ServeCreateBuffer(const CallInfo& call, const v1::CreateBufferRequest& request,
                               v1::CreateBufferResponse& response) {
  GF_ASSIGN_OR_RETURN(const BufferInfo info, Create(call, request));
  *response.mutable_buffer() = ToProto(info);
  return absl::OkStatus();
}

absl::Status ServeGetBuffer(const CallInfo& call, const v1::GetBufferRequest& request,
                            v1::GetBufferResponse& response) {
  GF_ASSIGN_OR_RETURN(const BufferInfo info,
                      call.engine.buffers().Describe(call.account, request.buffer_id()));
  *response.mutable_buffer() = ToProto(info);
  return absl::OkStatus();
}

absl::Status ServeListBuffers(const CallInfo& call, const v1::ListBuffersRequest& request,
                              v1::ListBuffersResponse& response) {
  GF_ASSIGN_OR_RETURN(
      const BufferTable::Page page,
      call.engine.buffers().List(call.account, request.page_size(), request.page_token()));
  for (const BufferInfo& info : page.buffers) *response.add_buffers() = ToProto(info);
  response.set_next_page_token(page.next_token);
  return absl::OkStatus();
}

absl::Status ServeRenewBuffers(const CallInfo& call, const v1::RenewBuffersRequest& request,
                               v1::RenewBuffersResponse& response) {
  for (const std::string& id : request.buffer_ids()) {
    if (!call.engine.buffers().Renew(call.account, id, call.asked_ttl))
      response.add_missing_buffer_ids(id);
  }
  response.set_expires_in_ms(absl::ToDoubleMilliseconds(call.Ttl()));
  return absl::OkStatus();
}

absl::Status ServeFreeBuffer(const CallInfo& call, const v1::FreeBufferRequest& request,
                             v1::FreeBufferResponse&) {
  const auto free_one = [&](const std::string& id) {
    call.daemon.shm.Forget(call.account, request.session_id(), id);
    return call.engine.buffers().Free(call.account, id, request.session_id());
  };
  for (const std::string& id : request.buffer_ids()) free_one(id).IgnoreError();
  if (request.buffer_id().empty() && !request.buffer_ids().empty()) return absl::OkStatus();
  return free_one(request.buffer_id());
}

absl::Status ServeOpenLocalSession(const CallInfo& call, const v1::OpenLocalSessionRequest&,
                                   v1::OpenLocalSessionResponse& response) {
  response = call.daemon.shm.OfferSession(call.account);
  return absl::OkStatus();
}

}  // namespace gpuferry::server
