#include <algorithm>
#include <iterator>

#include "absl/strings/str_cat.h"

#include "client/cli/commands/commands.h"
#include "client/cli/report/output.h"
#include "client/cli/report/readings.h"
#include "client/cli/report/verdict.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

std::string Milliseconds(double ms) { return absl::FormatDuration(absl::Milliseconds(ms)); }

std::string DescribeIdentity(const v1::Identity& identity) {
  const v1::Holdings& used = identity.usage();
  const v1::Holdings& most = identity.limits();
  return absl::StrCat(
      identity.name().empty() ? "anonymous" : Quote(identity.name(), 256), " holds ",
      FormatBytes(used.memory_bytes()),
      most.has_memory_bytes() ? " of " + FormatBytes(most.memory_bytes()) : "", " on the device, ",
      FormatBytes(used.host_memory_bytes()),
      most.has_host_memory_bytes() ? " of " + FormatBytes(most.host_memory_bytes()) : "",
      " on the host and ", used.buffers(),
      most.has_buffers() ? absl::StrCat(" of ", most.buffers()) : "", " buffers");
}

std::vector<Row> Describe(const std::string& address, const v1::GetServerInfoResponse& info) {
  const v1::DeviceInfo& device = info.device();
  const v1::Limits& limits = info.limits();
  const v1::Usage& usage = info.usage();
  std::vector<Row> rows = {
      {"server", absl::StrCat(address, ", version ", info.version())},
      {"backend", info.fallback_reason().empty()
                      ? info.backend()
                      : absl::StrCat(info.backend(), ", because ", info.fallback_reason())},
      {"device", absl::StrCat(device.name(), ", ", FormatBytes(device.memory_bytes()))}};
  if (device.has_link()) {
    const v1::PcieLink& link = device.link();
    rows.push_back({"cuda", absl::StrCat("device ", device.ordinal(), ", compute capability ",
                                         device.compute_capability(), ", driver for CUDA ",
                                         device.cuda_driver_version())});
    rows.push_back({"link", absl::StrCat(FormatLink(link.generation(), link.width()), " (at most ",
                                         FormatLink(link.max_generation(), link.max_width()),
                                         ") at ", device.pci_address())});
  }
  std::ranges::move(DescribeReadings(info.readings()), std::back_inserter(rows));
  rows.push_back({"memory", absl::StrCat(FormatBytes(usage.memory_bytes()), " of ",
                                         FormatBytes(limits.memory_bytes()), " in use")});
  rows.push_back({"host memory", absl::StrCat(FormatBytes(usage.host_memory_bytes()), " of ",
                                              FormatBytes(limits.host_memory_bytes()), " in use")});
  rows.push_back({"pinned pool",
                  absl::StrCat(FormatBytes(limits.pinned_pool_bytes()), ", ", usage.pinned_slots(),
                               " of ", limits.pinned_slots(), " slots in use")});
  rows.push_back(
      {"buffers", absl::StrCat(usage.buffers(), " of ", limits.buffers(),
                               "; idle ones expire after ", Milliseconds(limits.buffer_ttl_ms()))});
  if (limits.max_buffer_ttl_ms() > limits.buffer_ttl_ms())
    rows.back()[1] += ", or on request up to " + Milliseconds(limits.max_buffer_ttl_ms());
  rows.push_back({"streams", absl::StrCat(usage.streams(), " of ", limits.streams(),
                                          "; stalled ones end after ",
                                          Milliseconds(limits.stall_timeout_ms()))});
  if (const v1::Identity& identity = info.identity();
      !identity.name().empty() || identity.limits().ByteSizeLong() > 0) {
    rows.push_back({"identity", DescribeIdentity(identity)});
  }
  return rows;
}

std::string Because(const std::string& choice, const absl::Status& why) {
  return absl::StrCat(choice, ", because ", why.message());
}

}  // namespace

absl::Status RunInfo(const Shell& shell) {
  GF_ASSIGN_OR_RETURN(const Client all, shell.Connect());
  const Client client = shell.HomeOf(all);
  GF_ASSIGN_OR_RETURN(const auto info, client.GetServerInfoWithReadings(shell.call));
  const absl::Status local = client.CheckSharedMemory(shell.call);
  const absl::Status direct = client.CheckDirect(shell.call);
  const bool insists = shell.client.transport == Transport::kDirect;
  if (insists) GF_RETURN_IF_ERROR(Annotate(direct, "no direct connections to " + client.address()));
  const std::string carrier = direct.ok() ? "direct" : "grpc";
  const std::vector<Client::Daemon> daemons = all.daemons();
  if (shell.json) {
    Json json = {{"server", client.address()},
                 {"transport", local.ok() ? "shared"
                               : insists  ? "direct"
                                          : "grpc"},
                 {"carrier", carrier},
                 {"carrier_reason", direct.message()}};
    json.update(ToJson(info));
    for (const Client::Daemon& daemon : daemons) {
      json["daemons"].push_back(
          {{"address", daemon.address}, {"up", daemon.status.ok()}, {"home", daemon.home}});
    }
    PrintJson(json);
  } else {
    std::vector<Row> rows = Describe(client.address(), info);
    rows.push_back({"transport", local.ok() ? "shared" : Because(carrier, local)});
    rows.push_back({"carrier", direct.ok() ? carrier : Because(carrier, direct)});
    for (const Client::Daemon& daemon : daemons) {
      if (daemons.size() == 1) break;
      const std::string state = daemon.status.ok() ? "up" : Because("down", daemon.status);
      rows.push_back({"daemon", daemon.address + ", " + (daemon.home ? "described above" : state)});
    }
    PrintTable(rows, "ll");
  }
  return absl::OkStatus();
}

absl::Status RunHealth(const Shell& shell) {
  GF_RETURN_IF_ERROR(Client::CheckHealth(shell.Options()));
  shell.json ? PrintJson({{"serving", true}}) : PrintTable({{"serving"}}, "l");
  return absl::OkStatus();
}

}  // namespace gpuferry::cli
