#include "server/rpc/handlers/server_info.h"

#include <algorithm>

#include "gpuferry/version.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/admission.h"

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

v1::PcieLink LinkToProto(const PcieLink& link) {
  v1::PcieLink proto;
  proto.set_generation(link.generation);
  proto.set_width(link.width);
  proto.set_max_generation(link.max_generation);
  proto.set_max_width(link.max_width);
  return proto;
}

absl::Status ServeGetServerInfo(const CallInfo& call, const v1::GetServerInfoRequest&,
                                v1::GetServerInfoResponse& response) {
  Engine& engine = call.engine;
  response.set_version(kVersion);
  response.set_revision(kRevision);
  response.set_backend(engine.device().info().backend);
  response.set_fallback_reason(call.daemon.options.fallback_reason);
  DescribeDevice(engine.device(), *response.mutable_device());

  const StagingPool& pool = engine.pool();
  v1::Limits& limits = *response.mutable_limits();
  limits.set_memory_bytes(engine.allocator().device_budget().limit());
  limits.set_host_memory_bytes(engine.allocator().host_budget().limit());
  limits.set_pinned_pool_bytes(pool.slots() * pool.slot_bytes());
  limits.set_pinned_slots(pool.slots());
  limits.set_message_bytes(kMaxMessageBytes);
  limits.set_buffers(BufferTable::kMaxBuffers);
  limits.set_streams(std::min(call.daemon.admission.streams().limit(), call.account.calls.limit()));
  limits.set_buffer_ttl_ms(absl::ToDoubleMilliseconds(engine.buffers().ttl()));
  limits.set_stall_timeout_ms(absl::ToDoubleMilliseconds(call.daemon.options.stall_timeout));

  v1::Usage& usage = *response.mutable_usage();
  usage.set_memory_bytes(engine.allocator().device_budget().used());
  usage.set_host_memory_bytes(engine.allocator().host_budget().used());
  usage.set_pinned_slots(pool.slots_in_use());
  usage.set_buffers(engine.buffers().count());
  usage.set_sessions(engine.sessions().count());
  usage.set_streams(call.daemon.admission.streams().used());
  response.set_jobs_ended(engine.jobs().ended());
  response.set_jobs_started(engine.jobs().started());
  response.set_kernels_compiled(engine.kernels().compiled());
  response.set_instance_id(engine.buffers().id_prefix());
  DescribeIdentity(call.account, *response.mutable_identity());
  return absl::OkStatus();
}

}  // namespace gpuferry::server
