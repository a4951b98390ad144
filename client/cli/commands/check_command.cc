#include <algorithm>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

#include "client/cli/commands/commands.h"
#include "client/cli/commands/servers.h"
#include "client/cli/report/output.h"
#include "client/cli/report/readings.h"
#include "client/cli/report/verdict.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/address.h"

namespace gpuferry::cli {
namespace {

// Large enough to hide a copy's fixed cost, and small enough for a GPU that is in use.
constexpr uint64_t kProbeBytes = 64 * kMiB;
constexpr absl::Duration kServerTimeout = absl::Seconds(40);

struct Checkup {
  std::string server;
  std::string device;
  std::optional<v1::MeasureTransfersResponse> measured;
  std::optional<v1::GpuReadings> readings;
  std::vector<Finding> findings;
};

absl::Status Examine(Shell shell, std::optional<double> min_gbps, Checkup& checkup) {
  shell.client.address = checkup.server;
  shell.call.deadline = absl::Now() + shell.timeout.value_or(kServerTimeout);
  GF_ASSIGN_OR_RETURN(const Client client, shell.ConnectToHome());
  checkup.server = client.address();
  GF_ASSIGN_OR_RETURN(const auto info, client.GetServerInfoWithReadings(shell.call));
  checkup.device = info.device().name();
  v1::MeasureTransfersResponse size;
  size.set_backend(info.backend());
  if (info.backend() == "cuda") {
    v1::MeasureTransfersRequest request;
    request.add_sizes_bytes(kProbeBytes);
    request.add_directions(v1::DIRECTION_TO_DEVICE);
    request.add_directions(v1::DIRECTION_FROM_DEVICE);
    request.add_host_memory(v1::HOST_MEMORY_PINNED);
    request.set_warmup(20);  // Time for a sleeping link to come up to speed.
    GF_RETURN_IF_ERROR(
        client.MeasureTransfers(request, [&](const auto& result) { size = result; }, shell.call));
    checkup.measured = size;
  }
  checkup.findings = JudgeLink(size, min_gbps);
  if (info.has_readings()) {
    GF_ASSIGN_OR_RETURN(const auto after, client.GetServerInfoWithReadings(shell.call));
    checkup.readings = after.readings();
    AddFindingsOf(info.readings(), after.readings(), checkup.findings);
  }
  if (!info.fallback_reason().empty()) checkup.findings[0].message += ": " + info.fallback_reason();
  return absl::OkStatus();
}

Json ToJson(const Checkup& checkup) {
  Json json = {{"server", checkup.server},
               {"verdict", NameOf(Worst(checkup.findings))},
               {"device", checkup.device},
               {"findings", Json::array()},
               {"measured", checkup.measured ? cli::ToJson(*checkup.measured) : Json()},
               {"readings", checkup.readings ? cli::ToJson(*checkup.readings) : Json()}};
  for (const Finding& finding : checkup.findings) {
    json["findings"].push_back(
        {{"rule", finding.rule}, {"verdict", NameOf(finding.grade)}, {"message", finding.message}});
  }
  return json;
}

}  // namespace

absl::Status RunCheck(const Shell& shell, const CheckFlags& flags) {
  std::vector<std::string> lists = flags.servers;
  if (lists.empty())
    lists = {shell.client.address.empty() ? DefaultAddress() : shell.client.address};
  const std::vector<std::string> addresses = SplitServers(lists);
  std::vector<Checkup> checkups(addresses.size());
  ForEachHost(addresses, [&](std::span<const size_t> indices) {
    for (const size_t i : indices) {
      Checkup& checkup = checkups[i] = {addresses[i]};
      if (const absl::Status status = Examine(shell, flags.min_gbps, checkup); !status.ok())
        checkup.findings = {{"daemon", Grade::kFail, std::string(status.message())}};
    }
  });

  Json servers = Json::array();
  int failed = 0;
  for (const Checkup& checkup : checkups) {
    failed += Worst(checkup.findings) >= (flags.strict ? Grade::kUnknown : Grade::kFail) ? 1 : 0;
    servers.push_back(ToJson(checkup));
    if (shell.json) continue;
    std::cout << checkup.server << ": " << NameOf(Worst(checkup.findings))
              << (checkup.device.empty() ? "" : " (" + checkup.device + ")") << '\n';
    for (const Finding& finding : checkup.findings) {
      std::cout << absl::StrFormat("  %-7s  %-9s  %s\n", NameOf(finding.grade), finding.rule,
                                   finding.message);
    }
  }
  if (shell.json) PrintJson({{"servers", servers}});
  if (failed == 0) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(failed, " of ", checkups.size(), " servers failed the check"));
}

}  // namespace gpuferry::cli
