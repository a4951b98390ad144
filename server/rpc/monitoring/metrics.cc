#include "server/rpc/monitoring/metrics.h"

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "prometheus/metric_family.h"

#include "gpuferry/version.h"

namespace gpuferry::server {
namespace {

using Families = std::vector<prometheus::MetricFamily>;

struct Sample {
  template <typename Number>
  Sample(Number number, std::vector<prometheus::ClientMetric::Label> its_labels = {})
      : value(static_cast<double>(number)), labels(std::move(its_labels)) {}

  double value;
  std::vector<prometheus::ClientMetric::Label> labels;
};

// By Prometheus's convention, counters and nothing else end in _total.
void Add(Families& families, const std::string& name, const char* help,
         const std::vector<Sample>& samples) {
  if (samples.empty()) return;
  const bool counts = name.ends_with("_total");
  families.push_back(
      {name, help, counts ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge});
  for (const Sample& sample : samples) {
    prometheus::ClientMetric& metric = families.back().metric.emplace_back();
    metric.label = sample.labels;
    (counts ? metric.counter.value : metric.gauge.value) = sample.value;
  }
}

void AddMemory(Families& all, Engine& engine) {
  const StagingPool::Waits waits = engine.pool().waits();
  Add(all, "gpuferry_pool_slots", "Slots in the pinned pool.", {engine.pool().slots()});
  Add(all, "gpuferry_pool_slots_in_use", "Slots that calls hold.", {engine.pool().slots_in_use()});
  Add(all, "gpuferry_pool_waits_total", "Times that a call found no slot free.", {waits.count});
  Add(all, "gpuferry_pool_wait_seconds_total", "Time that calls waited for a slot.",
      {absl::ToDoubleSeconds(waits.time)});
  const Budget& device = engine.allocator().device_budget();
  const Budget& host = engine.allocator().host_budget();
  Add(all, "gpuferry_memory_bytes", "Memory in buffers and benchmarks.",
      {{device.used(), {{"kind", "device"}}}, {host.used(), {{"kind", "host"}}}});
  Add(all, "gpuferry_memory_limit_bytes", "The most memory that they may take.",
      {{device.limit(), {{"kind", "device"}}}, {host.limit(), {{"kind", "host"}}}});
  Add(all, "gpuferry_buffers", "Buffers of all kinds.", {engine.buffers().count()});
  Add(all, "gpuferry_identities", "Identities with a buffer or a call.",
      {engine.accounts().CountActive()});
}

void AddLink(Families& all, Engine& engine) {
  std::vector<Sample> speeds;
  std::vector<Sample> times;
  for (const auto& [direction, speed] : {std::pair("to_device", &engine.meters().to_device),
                                         std::pair("from_device", &engine.meters().from_device)}) {
    if (speed->unix_seconds == 0) continue;
    speeds.push_back({speed->bytes_per_second.load(), {{"direction", direction}}});
    times.push_back({speed->unix_seconds.load(), {{"direction", direction}}});
  }
  Add(all, "gpuferry_link_bytes_per_second", "The last measured speed of a pinned copy.", speeds);
  Add(all, "gpuferry_link_measured_timestamp_seconds", "When that was measured.", times);
  if (const PcieLink link = engine.device().ReadLink(); link.width > 0 && link.max_width > 0) {
    Add(all, "gpuferry_link_width", "PCIe lanes in use.", {link.width});
    Add(all, "gpuferry_link_max_width", "PCIe lanes that the GPU and its slot have.",
        {link.max_width});
  }
}

template <typename Number>
std::vector<Sample> IfKnown(const std::optional<Number>& value) {
  return value ? std::vector<Sample>{*value} : std::vector<Sample>();
}

void AddGpuFaults(Families& all, const GpuReadings& gpu) {
  if (const auto& why = gpu.throttling) {
    Add(all, "gpuferry_gpu_throttled", "1 while this holds the GPU's clocks down.",
        {{why->power_cap, {{"reason", "power_cap"}}},
         {why->thermal, {{"reason", "thermal"}}},
         {why->power_brake, {{"reason", "power_brake"}}},
         {why->hardware_slowdown, {{"reason", "hardware_slowdown"}}}});
  }
  std::vector<Sample> errors;
  if (gpu.corrected_ecc_errors)
    errors.push_back({*gpu.corrected_ecc_errors, {{"kind", "corrected"}}});
  if (gpu.uncorrected_ecc_errors)
    errors.push_back({*gpu.uncorrected_ecc_errors, {{"kind", "uncorrected"}}});
  Add(all, "gpuferry_gpu_ecc_errors_total", "Memory errors since the driver was loaded.", errors);
  if (const auto& rows = gpu.remapped_rows) {
    Add(all, "gpuferry_gpu_remapped_rows", "Rows of memory that spares have replaced.",
        {{rows->corrected, {{"kind", "corrected"}}},
         {rows->uncorrected, {{"kind", "uncorrected"}}}});
    Add(all, "gpuferry_gpu_remap_pending", "1 if a row waits for a reset.", {rows->pending});
    Add(all, "gpuferry_gpu_remap_failed", "1 if a row could not be replaced.", {rows->failed});
  }
  Add(all, "gpuferry_link_replays_total", "PCIe packets that were sent again.",
      IfKnown(gpu.pcie_replays));
}

void AddGpu(Families& all, const GpuReadings& gpu) {
  Add(all, "gpuferry_nvml_up", "0 if NVML is missing or does not answer.",
      {gpu.nvml_error.empty()});
  if (gpu.uuid)
    Add(all, "gpuferry_gpu_info", "Always 1; the label names the GPU.",
        {{1, {{"uuid", *gpu.uuid}}}});
  Add(all, "gpuferry_gpu_temperature_celsius", "Of the chip.", IfKnown(gpu.temperature_celsius));
  Add(all, "gpuferry_gpu_power_watts", "What the board draws.", IfKnown(gpu.power_watts));
  Add(all, "gpuferry_gpu_power_limit_watts", "What it may draw.", IfKnown(gpu.power_limit_watts));
  if (gpu.utilization_percent) {
    Add(all, "gpuferry_gpu_utilization_ratio", "The share of time in which any kernel ran.",
        {*gpu.utilization_percent / 100.0});
  }
  AddGpuFaults(all, gpu);
  Add(all, "gpuferry_gpu_other_processes", "Other processes that compute on the GPU.",
      IfKnown(gpu.other_processes));
  Add(all, "gpuferry_gpu_other_memory_bytes", "The device memory that they hold.",
      IfKnown(gpu.other_memory_bytes));
  Add(all, "gpuferry_gpu_numa_node", "The GPU's NUMA node.", IfKnown(gpu.gpu_numa_node));
  Add(all, "gpuferry_pool_numa_node", "That of the pinned pool.", IfKnown(gpu.pool_numa_node));
}

void AddIdentities(Families& all, const Accounts& accounts) {
  std::vector<Sample> memory, limits, buffers, sessions, open_calls, calls, gpu_time;
  for (const auto& account : accounts.All()) {
    const prometheus::ClientMetric::Label who = {"identity", account->name};
    for (const auto& [kind, budget] :
         {std::pair("device", &account->memory), std::pair("host", &account->host_memory)}) {
      memory.push_back({budget->used(), {who, {"kind", kind}}});
      if (budget->limit() != Quota::kNone)
        limits.push_back({budget->limit(), {who, {"kind", kind}}});
    }
    buffers.push_back({account->buffers.used(), {who}});
    sessions.push_back({account->sessions.used(), {who}});
    open_calls.push_back({account->calls.used(), {who}});
    calls.push_back({account->calls_started.load(), {who}});
    gpu_time.push_back({absl::ToDoubleSeconds(account->gpu_time()), {who}});
  }
  Add(all, "gpuferry_identity_memory_bytes", "Memory that an identity holds.", memory);
  Add(all, "gpuferry_identity_memory_limit_bytes", "The most that it may hold.", limits);
  Add(all, "gpuferry_identity_buffers", "Its buffers and sessions.", buffers);
  Add(all, "gpuferry_identity_sessions", "Its array sessions.", sessions);
  Add(all, "gpuferry_identity_open_calls", "Its calls under way.", open_calls);
  Add(all, "gpuferry_identity_calls_total", "Calls that it has begun.", calls);
  Add(all, "gpuferry_identity_gpu_seconds_total", "Time that the device computed for it.",
      gpu_time);
}

class Collector final : public prometheus::Collectable {
 public:
  explicit Collector(const MetricsServer::Sources& sources) : sources_(sources) {}

  Families Collect() const override {
    const auto& [engine, admission, security, calls, by_identity] = sources_;
    const DeviceInfo& device = engine.device().info();
    Families all = calls.registry().Collect();
    Add(all, "gpuferry_info", "Always 1; the labels describe the daemon.",
        {{1, {{"version", kVersion}, {"backend", device.backend}, {"device", device.name}}}});
    Add(all, "gpuferry_start_time_seconds", "When the daemon started.",
        {absl::ToUnixSeconds(start_)});
    Add(all, "gpuferry_serving", "0 once the daemon drains or has lost its GPU.",
        {admission.serving()});
    Add(all, "gpuferry_open_calls", "Calls under way.", {admission.open_calls()});
    Add(all, "gpuferry_sessions", "Array sessions, open or waiting to be resumed.",
        {engine.sessions().count()});
    Add(all, "gpuferry_open_streams", "Streaming calls under way.", {admission.streams().used()});
    Add(all, "gpuferry_stream_limit", "The most streaming calls at a time.",
        {admission.streams().limit()});
    Add(all, "gpuferry_transfer_bytes_total",
        "Bytes from and to clients, in messages or shared memory.",
        {{calls.bytes_in(), {{"path", "grpc"}, {"direction", "in"}}},
         {calls.bytes_out(), {{"path", "grpc"}, {"direction", "out"}}},
         {engine.meters().shared_bytes_in.load(), {{"path", "shared"}, {"direction", "in"}}},
         {engine.meters().shared_bytes_out.load(), {{"path", "shared"}, {"direction", "out"}}}});
    AddMemory(all, engine);
    AddLink(all, engine);
    if (const std::optional<GpuReadings> readings = engine.sensors().Read()) AddGpu(all, *readings);
    if (by_identity) AddIdentities(all, engine.accounts());
    Add(all, "gpuferry_credentials_stale", "1 while a changed credential file is being refused.",
        {security.stale()});
    if (const std::optional<absl::Time> expiry = security.certificate_expiry()) {
      Add(all, "gpuferry_certificate_expiry_timestamp_seconds",
          "When the daemon's certificate chain expires.", {absl::ToUnixSeconds(*expiry)});
    }
    return all;
  }

 private:
  const MetricsServer::Sources sources_;
  const absl::Time start_ = absl::Now();
};

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(const Address& address,
                                                                    const Sources& sources) try {
  auto server = std::make_unique<MetricsServer>();
  server->collector_ = std::make_shared<Collector>(sources);
  // A silent connection holds a thread until its timeout.
  server->exposer_ = std::make_unique<prometheus::Exposer>(std::vector<std::string>{
      "listening_ports", address.ToString(), "num_threads", "8", "request_timeout_ms", "2000"});
  server->exposer_->RegisterCollectable(server->collector_);
  server->address_ = address;
  server->address_.port = server->exposer_->GetListeningPorts().at(0);
  return server;
} catch (const std::exception& error) {
  return absl::UnavailableError(
      absl::StrCat("cannot serve metrics on ", address.ToString(), ": ", error.what()));
}

}  // namespace gpuferry::server
