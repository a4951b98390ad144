#include "server/rpc/service.h"

#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"

#include "gpuferry/status_macros.h"
#include "gpuferry/transport.h"
#include "gpuferry/version.h"
#include "gpuferry/wire.h"
#include "server/rpc/benchmarks.h"
#include "server/rpc/call_status.h"
#include "server/rpc/evaluate.h"
#include "server/rpc/fma.h"
#include "server/rpc/transfers.h"

namespace gpuferry::server {
namespace {

void DescribeDevice(const Device& device, v1::DeviceInfo& proto) {
  const DeviceInfo& info = device.info();
  proto.set_name(info.name);
  proto.set_ordinal(info.ordinal);
  proto.set_compute_capability(info.compute_capability);
  proto.set_cuda_driver_version(info.cuda_driver_version);
  proto.set_memory_bytes(info.memory_bytes);
  proto.set_pci_address(info.pci_address);
  if (!info.pci_address.empty()) *proto.mutable_link() = LinkToProto(device.ReadLink());
}

std::string_view Header(const grpc::ServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  if (found == context.client_metadata().end()) return {};
  return {found->second.data(), found->second.size()};
}

}  // namespace

Service::Service(Engine& engine, Gate& gate, LocalServer& local, Options options)
    : engine_(engine), gate_(gate), local_(local), options_(std::move(options)) {
  const auto* service = v1::Buffer::descriptor()->file()->FindServiceByName("GpuFerry");
  for (int i = 0; i < service->method_count(); ++i) {
    if (service->method(i)->client_streaming() || service->method(i)->server_streaming()) {
      MarkMethodGeneric(i);
    }
  }
}

StreamServer::Routes Service::StreamRoutes() {
  const auto route = [this](const char* method, auto serve) {
    return std::pair(MethodPath(method), std::bind_front(serve, std::ref(engine_)));
  };
  return {route("Upload", ServeUpload),
          route("Download", ServeDownload),
          route("StreamFusedMultiplyAdd", ServeStreamFma),
          route("StreamEvaluate", ServeStreamEvaluate),
          route("MeasureTransfers", ServeMeasureTransfers),
          route("MeasureNetwork", ServeMeasureNetwork)};
}

grpc::Status Service::Admit(grpc::ServerContext& context, absl::FunctionRef<absl::Status()> body) {
  if (const std::string_view ring = Header(context, kRingHeader); !ring.empty()) {
    context.AddTrailingMetadata(kBusyRingsTrailer, absl::StrCat(rings_.Count(ring)));
  }
  const absl::StatusOr<Gate::Pass> pass = gate_.AdmitUnary(Header(context, kPartHeader));
  return ToGrpc(pass.ok() ? body() : pass.status());
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* context, const v1::GetServerInfoRequest*,
                                    v1::GetServerInfoResponse* response) {
  return Admit(*context, [&] {
    response->set_version(kVersion);
    response->set_backend(engine_.device().info().backend);
    response->set_fallback_reason(options_.fallback_reason);
    DescribeDevice(engine_.device(), *response->mutable_device());

    const StagingPool& pool = engine_.pool();
    v1::Limits& limits = *response->mutable_limits();
    limits.set_memory_bytes(engine_.allocator().device_budget().limit());
    limits.set_host_memory_bytes(engine_.allocator().host_budget().limit());
    limits.set_pinned_pool_bytes(pool.slots() * pool.slot_bytes());
    limits.set_pinned_slots(pool.slots());
    limits.set_message_bytes(kMaxMessageBytes);
    limits.set_buffers(BufferTable::kMaxBuffers);
    limits.set_streams(gate_.streams().limit());
    limits.set_buffer_ttl_ms(absl::ToDoubleMilliseconds(engine_.buffers().ttl()));
    limits.set_stall_timeout_ms(absl::ToDoubleMilliseconds(options_.stall_timeout));

    v1::Usage& usage = *response->mutable_usage();
    usage.set_memory_bytes(engine_.allocator().device_budget().used());
    usage.set_host_memory_bytes(engine_.allocator().host_budget().used());
    usage.set_pinned_slots(pool.slots_in_use());
    usage.set_buffers(engine_.buffers().count());
    usage.set_streams(gate_.streams().used());
    response->set_jobs_ended(engine_.jobs().ended());
    response->set_jobs_started(engine_.jobs().started());
    response->set_kernels_compiled(engine_.kernels().compiled());
    return absl::OkStatus();
  });
}

grpc::Status Service::CreateBuffer(grpc::ServerContext* context,
                                   const v1::CreateBufferRequest* request,
                                   v1::CreateBufferResponse* response) {
  return Admit(*context, [&] {
    GF_ASSIGN_OR_RETURN(const ArraySpec spec, FromProto(request->spec()));
    GF_ASSIGN_OR_RETURN(const MemoryKind kind, FromProto(request->kind()));
    if (kind == MemoryKind::kShared) {
      if (request->pending())
        return absl::InvalidArgumentError("a shared buffer cannot be pending");
      GF_ASSIGN_OR_RETURN(const BufferInfo info,
                          local_.CreateBuffer(request->session_id(), spec, InterruptOf(*context)));
      *response->mutable_buffer() = ToProto(info);
      return absl::OkStatus();
    }
    GF_ASSIGN_OR_RETURN(const BufferRef buffer, engine_.buffers().Allocate(spec, kind));
    GF_RETURN_IF_ERROR(InterruptOf(*context)());
    *response->mutable_buffer() = ToProto(engine_.buffers().Publish(buffer, request->pending()));
    return absl::OkStatus();
  });
}

grpc::Status Service::GetBuffer(grpc::ServerContext* context, const v1::GetBufferRequest* request,
                                v1::GetBufferResponse* response) {
  return Admit(*context, [&] {
    GF_ASSIGN_OR_RETURN(const BufferInfo info, engine_.buffers().Describe(request->buffer_id()));
    *response->mutable_buffer() = ToProto(info);
    return absl::OkStatus();
  });
}

grpc::Status Service::ListBuffers(grpc::ServerContext* context,
                                  const v1::ListBuffersRequest* request,
                                  v1::ListBuffersResponse* response) {
  return Admit(*context, [&] {
    GF_ASSIGN_OR_RETURN(const BufferTable::Page page,
                        engine_.buffers().List(request->page_size(), request->page_token()));
    for (const BufferInfo& info : page.buffers) *response->add_buffers() = ToProto(info);
    response->set_next_page_token(page.next_token);
    return absl::OkStatus();
  });
}

grpc::Status Service::RenewBuffers(grpc::ServerContext* context,
                                   const v1::RenewBuffersRequest* request,
                                   v1::RenewBuffersResponse* response) {
  return Admit(*context, [&] {
    for (const std::string& id : request->buffer_ids()) {
      if (!engine_.buffers().Renew(id)) response->add_missing_buffer_ids(id);
    }
    response->set_expires_in_ms(absl::ToDoubleMilliseconds(engine_.buffers().ttl()));
    return absl::OkStatus();
  });
}

grpc::Status Service::FreeBuffer(grpc::ServerContext* context, const v1::FreeBufferRequest* request,
                                 v1::FreeBufferResponse*) {
  return Admit(*context, [&] {
    local_.Forget(request->session_id(), request->buffer_id());
    return engine_.buffers().Free(request->buffer_id(), request->session_id());
  });
}

grpc::Status Service::OpenLocalSession(grpc::ServerContext* context,
                                       const v1::OpenLocalSessionRequest*,
                                       v1::OpenLocalSessionResponse* response) {
  return Admit(*context, [&] {
    *response = local_.OfferSession();
    return absl::OkStatus();
  });
}

grpc::Status Service::Copy(grpc::ServerContext* context, const v1::CopyRequest* request,
                           v1::CopyResponse* response) {
  return Admit(*context,
               [&] { return ServeCopy(engine_, InterruptOf(*context), *request, *response); });
}

grpc::Status Service::FusedMultiplyAdd(grpc::ServerContext* context,
                                       const v1::FusedMultiplyAddRequest* request,
                                       v1::FusedMultiplyAddResponse* response) {
  return Admit(*context,
               [&] { return ServeFma(engine_, InterruptOf(*context), *request, *response); });
}

grpc::Status Service::Evaluate(grpc::ServerContext* context, const v1::EvaluateRequest* request,
                               v1::EvaluateResponse* response) {
  return Admit(*context,
               [&] { return ServeEvaluate(engine_, InterruptOf(*context), *request, *response); });
}

grpc::Status Service::CheckExpression(grpc::ServerContext* context,
                                      const v1::CheckExpressionRequest* request,
                                      v1::CheckExpressionResponse* response) {
  return Admit(*context, [&] { return ServeCheckExpression(*request, *response); });
}

grpc::Status Service::MeasureOverlap(grpc::ServerContext* context,
                                     const v1::MeasureOverlapRequest* request,
                                     v1::MeasureOverlapResponse* response) {
  return Admit(*context, [&] {
    return ServeMeasureOverlap(engine_, InterruptOf(*context), *request, *response);
  });
}

}  // namespace gpuferry::server
