#include "server/rpc/handlers/server_info.h"

#include <algorithm>

#include "gpuferry/version.h"
#include "gpuferry/wire/conversions.h"
#include "gpuferry/wire/transport.h"
#include "server/rpc/admission.h"
#include "server/rpc/handlers/identities.h"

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

void DescribeReadings(const GpuReadings& from, v1::GpuReadings& to) {
  to.set_nvml_error(from.nvml_error);
  if (from.uuid) to.set_uuid(*from.uuid);
  const auto copy = [&](const auto& value, auto set) {
    if (value) (to.*set)(*value);
  };
  using Proto = v1::GpuReadings;
  copy(from.temperature_celsius, &Proto::set_temperature_celsius);
  copy(from.power_watts, &Proto::set_power_watts);
  copy(from.power_limit_watts, &Proto::set_power_limit_watts);
  copy(from.utilization_percent, &Proto::set_utilization_percent);
  copy(from.corrected_ecc_errors, &Proto::set_corrected_ecc_errors);
  copy(from.uncorrected_ecc_errors, &Proto::set_uncorrected_ecc_errors);
  copy(from.pcie_replays, &Proto::set_pcie_replays);
  copy(from.other_processes, &Proto::set_other_processes);
  copy(from.other_memory_bytes, &Proto::set_other_memory_bytes);
  copy(from.gpu_numa_node, &Proto::set_gpu_numa_node);
  copy(from.pool_numa_node, &Proto::set_pool_numa_node);
  if (from.throttling) {
    v1::Throttling& throttling = *to.mutable_throttling();
    throttling.set_power_cap(from.throttling->power_cap);
    throttling.set_thermal(from.throttling->thermal);
    throttling.set_power_brake(from.throttling->power_brake);
    throttling.set_hardware_slowdown(from.throttling->hardware_slowdown);
  }
  if (from.remapped_rows) {
    v1::RemappedRows& rows = *to.mutable_remapped_rows();
    rows.set_corrected(from.remapped_rows->corrected);
    rows.set_uncorrected(from.remapped_rows->uncorrected);
    rows.set_pending(from.remapped_rows->pending);
    rows.set_failed(from.remapped_rows->failed);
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

absl::Status ServeGetServerInfo(const CallInfo& call, const v1::GetServerInfoRequest& request,
                                v1::GetServerInfoResponse& response) {
  Engine& engine = call.engine;
  response.set_version(kVersion);
  response.set_revision(kRevision);
  response.set_accepts_direct(call.daemon.options.accepts_direct);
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
  limits.set_max_buffer_ttl_ms(absl::ToDoubleMilliseconds(call.daemon.admission.max_ttl()));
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
  *response.mutable_identity() = DescribeIdentity(call.account, call.daemon.admission);
  if (const auto readings = request.with_readings() ? engine.sensors().Read() : std::nullopt)
    DescribeReadings(*readings, *response.mutable_readings());
  return absl::OkStatus();
}

}  // namespace gpuferry::server
