#include <algorithm>
#include <atomic>
#include <iostream>
#include <map>
#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"

#include "client/cli/commands/commands.h"
#include "client/cli/report/output.h"
#include "client/cli/report/verdict.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/address.h"

namespace gpuferry::cli {
namespace {

// Large enough to hide a copy's fixed cost, and small enough for a GPU that is in use.
constexpr uint64_t kProbeBytes = 64 * kMiB;
constexpr absl::Duration kServerTimeout = absl::Seconds(40);
constexpr size_t kMaxThreads = 32;

struct Checkup {
  std::string server;
  std::string device;
  std::optional<v1::MeasureTransfersResponse> measured;
  std::vector<Finding> findings;
};

absl::Status Examine(Shell shell, std::optional<double> min_gbps, Checkup& checkup) {
  shell.client.address = checkup.server;
  shell.call.deadline = absl::Now() + shell.timeout.value_or(kServerTimeout);
  GF_ASSIGN_OR_RETURN(const Client client, shell.ConnectToHome());
  checkup.server = client.address();
  GF_ASSIGN_OR_RETURN(const auto info, client.GetServerInfo(shell.call));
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
  if (!info.fallback_reason().empty()) checkup.findings[0].message += ": " + info.fallback_reason();
  return absl::OkStatus();
}

// Hosts are examined at once, but one host's GPUs in turn, since they share its memory and buses.
void ExamineAll(const Shell& shell, std::optional<double> min_gbps,
                std::vector<Checkup>& checkups) {
  std::map<std::string, std::vector<Checkup*>> by_host;
  for (Checkup& checkup : checkups) {
    const auto list = Address::ParseList(checkup.server);
    by_host[!list.ok() || list->front().IsLocal() ? "" : list->front().host].push_back(&checkup);
  }
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < by_host.size(); i = next++) {
      for (Checkup* checkup : std::next(by_host.begin(), static_cast<ptrdiff_t>(i))->second) {
        const absl::Status status = Examine(shell, min_gbps, *checkup);
        if (!status.ok())
          checkup->findings = {{"daemon", Grade::kFail, std::string(status.message())}};
      }
    }
  };
  std::vector<std::jthread> threads(std::min(kMaxThreads, by_host.size()));
  for (std::jthread& thread : threads) thread = std::jthread(work);
}

Json ToJson(const Checkup& checkup) {
  Json json = {{"server", checkup.server},
               {"verdict", NameOf(Worst(checkup.findings))},
               {"device", checkup.device},
               {"findings", Json::array()},
               {"measured", checkup.measured ? cli::ToJson(*checkup.measured) : Json()}};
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
  std::vector<Checkup> checkups;
  for (const std::string& list : lists) {
    if (const auto addresses = Address::ParseList(list); addresses.ok() && addresses->size() > 1) {
      for (const Address& address : *addresses) checkups.push_back({address.ToString()});
    } else {
      checkups.push_back({list});
    }
  }
  ExamineAll(shell, flags.min_gbps, checkups);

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
