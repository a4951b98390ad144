#include "server/rpc/service.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "google/protobuf/descriptor.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/transport.h"
#include "gpuferry/version.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/handlers/benchmarks.h"
#include "server/rpc/call_status.h"
#include "server/rpc/handlers/compute/compute.h"
#include "server/rpc/fma.h"
#include "server/rpc/grpc/reflection.h"
#include "server/rpc/handlers/transfers.h"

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

void DescribeIdentity(const Account& account, v1::Identity& proto) {
  proto.set_name(account.name);
  for (const auto& [budget, set] :
       {std::pair(&account.memory, &v1::Holdings::set_memory_bytes),
        std::pair(&account.host_memory, &v1::Holdings::set_host_memory_bytes),
        std::pair(&account.buffers, &v1::Holdings::set_buffers),
        std::pair(&account.calls, &v1::Holdings::set_calls)}) {
    (proto.mutable_usage()->*set)(budget->used());
    if (budget->limit() != Quota::kNone) (proto.mutable_limits()->*set)(budget->limit());
  }
}

}  // namespace

Service::Service(Engine& engine, Admission& admission, CallLog& log, ShmServer& local, Options options)
    : engine_(engine), admission_(admission), log_(log), local_(local), options_(std::move(options)) {
  const auto* service = v1::Buffer::descriptor()->file()->FindServiceByName("GpuFerry");
  for (int i = 0; i < service->method_count(); ++i) {
    if (service->method(i)->client_streaming() || service->method(i)->server_streaming()) {
      MarkMethodGeneric(i);
    }
  }
}

StreamServer::Routes Service::StreamRoutes() {
  const StreamServer::Route reflection = {ServeReflection, Admission::kReflection};
  return {{MethodPath("Upload"), {ServeUpload}},
          {MethodPath("Download"), {ServeDownload}},
          {MethodPath("StreamFusedMultiplyAdd"), {ServeStreamFma}},
          {MethodPath("StreamEvaluate"), {ServeStreamEvaluate}},
          {MethodPath("MeasureTransfers"), {ServeMeasureTransfers}},
          {MethodPath("MeasureNetwork"), {ServeMeasureNetwork}},
          {"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo", reflection},
          {"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo", reflection}};
}

grpc::Status Service::Admit(grpc::ServerContext* context, const google::protobuf::Message* request,
                            const google::protobuf::Message* response,
                            absl::FunctionRef<absl::Status(const Caller&)> body, Admission::Kind kind) {
  const Stopwatch watch;
  const absl::StatusOr<Admission::Pass> pass = admission_.Admit(*context, kind);
  if (const std::string_view ring = Header(*context, kRingHeader); pass.ok() && !ring.empty()) {
    context->AddTrailingMetadata(kBusyRingsTrailer, absl::StrCat(rings_.Count(ring)));
  }
  const absl::Status status =
      pass.ok() ? body({engine_, *pass->account, InterruptOf(*context)}) : pass.status();
  // buf lint holds each request to its method's name.
  log_.Record(*context, {absl::StripSuffix(request->GetDescriptor()->name(), "Request"),
                         pass.ok() ? pass->account.get() : nullptr, status, watch.elapsed(),
                         request->ByteSizeLong(), status.ok() ? response->ByteSizeLong() : 0});
  return ToGrpc(status);
}

grpc::Status Service::GetServerInfo(grpc::ServerContext* context,
                                    const v1::GetServerInfoRequest* request,
                                    v1::GetServerInfoResponse* response) {
  const auto body = [&](const Caller& caller) {
    response->set_version(kVersion);
    response->set_revision(kRevision);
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
    limits.set_streams(std::min(admission_.streams().limit(), caller.account.calls.limit()));
    limits.set_buffer_ttl_ms(absl::ToDoubleMilliseconds(engine_.buffers().ttl()));
    limits.set_stall_timeout_ms(absl::ToDoubleMilliseconds(options_.stall_timeout));

    v1::Usage& usage = *response->mutable_usage();
    usage.set_memory_bytes(engine_.allocator().device_budget().used());
    usage.set_host_memory_bytes(engine_.allocator().host_budget().used());
    usage.set_pinned_slots(pool.slots_in_use());
    usage.set_buffers(engine_.buffers().count());
    usage.set_streams(admission_.streams().used());
    response->set_jobs_ended(engine_.jobs().ended());
    response->set_jobs_started(engine_.jobs().started());
    response->set_kernels_compiled(engine_.kernels().compiled());
    response->set_instance_id(engine_.buffers().id_prefix());
    DescribeIdentity(caller.account, *response->mutable_identity());
    return absl::OkStatus();
  };
  return Admit(context, request, response, body, Admission::kHousekeeping);
}

grpc::Status Service::CreateBuffer(grpc::ServerContext* context,
                                   const v1::CreateBufferRequest* request,
                                   v1::CreateBufferResponse* response) {
  return Admit(context, request, response, [&](const Caller& caller) {
    GF_ASSIGN_OR_RETURN(const ArraySpec spec, FromProto(request->spec()));
    GF_ASSIGN_OR_RETURN(const MemoryKind kind, FromProto(request->kind()));
    if (kind == MemoryKind::kShared) {
      if (request->pending())
        return absl::InvalidArgumentError("a shared buffer cannot be pending");
      GF_ASSIGN_OR_RETURN(const BufferInfo info,
                          local_.CreateBuffer(caller, request->session_id(), spec));
      *response->mutable_buffer() = ToProto(info);
      return absl::OkStatus();
    }
    GF_ASSIGN_OR_RETURN(const BufferRef buffer,
                        engine_.buffers().Allocate(caller.account, spec, kind));
    GF_RETURN_IF_ERROR(caller.interrupt());
    GF_ASSIGN_OR_RETURN(const BufferInfo info,
                        request->pending() && !request->session_id().empty()
                            ? local_.PublishPending(buffer, request->session_id())
                            : engine_.buffers().Publish(buffer, request->pending()));
    *response->mutable_buffer() = ToProto(info);
    return absl::OkStatus();
  });
}

grpc::Status Service::GetBuffer(grpc::ServerContext* context, const v1::GetBufferRequest* request,
                                v1::GetBufferResponse* response) {
  return Admit(context, request, response, [&](const Caller& caller) {
    GF_ASSIGN_OR_RETURN(const BufferInfo info,
                        engine_.buffers().Describe(caller.account, request->buffer_id()));
    *response->mutable_buffer() = ToProto(info);
    return absl::OkStatus();
  });
}

grpc::Status Service::ListBuffers(grpc::ServerContext* context,
                                  const v1::ListBuffersRequest* request,
                                  v1::ListBuffersResponse* response) {
  return Admit(context, request, response, [&](const Caller& caller) {
    GF_ASSIGN_OR_RETURN(
        const BufferTable::Page page,
        engine_.buffers().List(caller.account, request->page_size(), request->page_token()));
    for (const BufferInfo& info : page.buffers) *response->add_buffers() = ToProto(info);
    response->set_next_page_token(page.next_token);
    return absl::OkStatus();
  });
}

grpc::Status Service::RenewBuffers(grpc::ServerContext* context,
                                   const v1::RenewBuffersRequest* request,
                                   v1::RenewBuffersResponse* response) {
  const auto body = [&](const Caller& caller) {
    for (const std::string& id : request->buffer_ids()) {
      if (!engine_.buffers().Renew(caller.account, id)) response->add_missing_buffer_ids(id);
    }
    response->set_expires_in_ms(absl::ToDoubleMilliseconds(engine_.buffers().ttl()));
    return absl::OkStatus();
  };
  return Admit(context, request, response, body, Admission::kHousekeeping);
}

grpc::Status Service::FreeBuffer(grpc::ServerContext* context, const v1::FreeBufferRequest* request,
                                 v1::FreeBufferResponse* response) {
  const auto body = [&](const Caller& caller) {
    const auto free_one = [&](const std::string& id) {
      local_.Forget(caller.account, request->session_id(), id);
      return engine_.buffers().Free(caller.account, id, request->session_id());
    };
    for (const std::string& id : request->buffer_ids()) free_one(id).IgnoreError();
    if (request->buffer_id().empty() && !request->buffer_ids().empty()) return absl::OkStatus();
    return free_one(request->buffer_id());
  };
  return Admit(context, request, response, body, Admission::kHousekeeping);
}

grpc::Status Service::OpenLocalSession(grpc::ServerContext* context,
                                       const v1::OpenLocalSessionRequest* request,
                                       v1::OpenLocalSessionResponse* response) {
  return Admit(context, request, response, [&](const Caller& caller) {
    *response = local_.OfferSession(caller.account);
    return absl::OkStatus();
  });
}

grpc::Status Service::Copy(grpc::ServerContext* context, const v1::CopyRequest* request,
                           v1::CopyResponse* response) {
  return Admit(context, request, response,
               [&](const Caller& caller) { return ServeCopy(caller, *request, *response); });
}

grpc::Status Service::FusedMultiplyAdd(grpc::ServerContext* context,
                                       const v1::FusedMultiplyAddRequest* request,
                                       v1::FusedMultiplyAddResponse* response) {
  return Admit(context, request, response,
               [&](const Caller& caller) { return ServeFma(caller, *request, *response); });
}

grpc::Status Service::Evaluate(grpc::ServerContext* context, const v1::EvaluateRequest* request,
                               v1::EvaluateResponse* response) {
  return Admit(context, request, response,
               [&](const Caller& caller) { return ServeEvaluate(caller, *request, *response); });
}

grpc::Status Service::CheckExpression(grpc::ServerContext* context,
                                      const v1::CheckExpressionRequest* request,
                                      v1::CheckExpressionResponse* response) {
  return Admit(context, request, response,
               [&](const Caller&) { return ServeCheckExpression(*request, *response); });
}

grpc::Status Service::MeasureOverlap(grpc::ServerContext* context,
                                     const v1::MeasureOverlapRequest* request,
                                     v1::MeasureOverlapResponse* response) {
  return Admit(context, request, response, [&](const Caller& caller) {
    return ServeMeasureOverlap(caller, *request, *response);
  });
}

}  // namespace gpuferry::server
