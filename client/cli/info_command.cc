#include "absl/strings/str_cat.h"

#include "client/cli/commands.h"
#include "client/cli/output.h"
#include "client/cli/verdict.h"
#include "gpuferry/status_macros.h"
#include "gpuferry/text.h"

namespace gpuferry::cli {
namespace {

std::string Milliseconds(double ms) { return absl::FormatDuration(absl::Milliseconds(ms)); }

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
  rows.push_back({"streams", absl::StrCat(usage.streams(), " of ", limits.streams(),
                                          "; stalled ones end after ",
                                          Milliseconds(limits.stall_timeout_ms()))});
  return rows;
}

}  // namespace

absl::Status RunInfo(const Shell& shell) {
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  GF_ASSIGN_OR_RETURN(const auto info, client.GetServerInfo(shell.call));
  const absl::Status local = client.CheckSharedMemory(shell.call);
  const std::string transport = local.ok() ? "shared" : "grpc";
  if (shell.json) {
    Json json = {{"server", client.address()}, {"transport", transport}};
    json.update(ToJson(info));
    PrintJson(json);
  } else {
    std::vector<Row> rows = Describe(client.address(), info);
    rows.push_back({"transport", local.ok()
                                     ? transport
                                     : absl::StrCat(transport, ", because ", local.message())});
    PrintTable(rows, "ll");
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::cli
