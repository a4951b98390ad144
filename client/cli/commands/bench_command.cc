#include <algorithm>
#include <cmath>
#include <iostream>
#include <ranges>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/string_view.h"
#include "absl/time/clock.h"

#include "client/cli/commands/bench_together.h"
#include "client/cli/commands/commands.h"
#include "client/cli/commands/servers.h"
#include "client/cli/report/fleet_report.h"
#include "client/cli/report/verdict.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry::cli {
namespace {

constexpr int kBarWidth = 16;
constexpr uint64_t kFleetBytes = 64 * kMiB;

// The widths are fixed, because rows are printed as they arrive.
void PrintRow(const Row& row, const std::string& tail) {
  std::cout << absl::StrFormat("%9s  %-16s  %-8s %5s %9s %9s %9s %9s %7s %7s  %s\n", row[0], row[1],
                               row[2], row[3], row[4], row[5], row[6], row[7], row[8], row[9],
                               tail);
}

void PrintSize(const BenchReport& report) {
  const v1::PcieLink& link = report.info.device().link();
  const double scale = std::round(LinkGbps(link.max_generation(), link.max_width()).value_or(32));
  if (report.sizes.size() == 1) {
    std::cout << report.Title() << "\n\n";
    PrintRow(MeasurementHeading(), absl::StrFormat("0 to %g GB/s", scale));
  }
  std::vector<Measurement> rows = MeasurementsOf(report.sizes.back());
  if (report.sizes.back().has_probes())
    std::ranges::move(report.Probes(), std::back_inserter(rows));
  for (const Measurement& one : rows) {
    std::string bar(std::clamp<int64_t>(std::lround(one.gbps / scale * kBarWidth), 1, kBarWidth),
                    '#');
    if (one.gbps == 0) bar.clear();
    if (one.gbps > scale) bar += '>';
    if (one.disturbed) bar += " disturbed";
    if (one.verified == false) bar += " MISMATCH";
    PrintRow(ToRow(one), bar);
  }
  std::cout << std::endl;  // NOLINT(performance-avoid-endl): it should show now
}

v1::MeasureTransfersRequest MakeRequest(const BenchFlags& flags) {
  v1::MeasureTransfersRequest request;
  request.mutable_sizes_bytes()->Assign(flags.sizes.begin(), flags.sizes.end());
  if (flags.sweep) {
    const auto [first, last] = *flags.sweep;
    for (uint64_t size = first; size < last; size *= 4) request.add_sizes_bytes(size);
    request.add_sizes_bytes(last);
  }
  for (int direction = 1; direction <= v1::Direction_MAX; ++direction) {
    if (std::ranges::count(flags.directions, DirectionName(static_cast<v1::Direction>(direction))) >
        0) {
      request.add_directions(static_cast<v1::Direction>(direction));
    }
  }
  if (!flags.memory.empty()) {
    request.add_host_memory(flags.memory == "pinned" ? v1::HOST_MEMORY_PINNED
                                                     : v1::HOST_MEMORY_PAGEABLE);
  }
  if (flags.iterations) request.set_iterations(*flags.iterations);
  if (flags.warmup) request.set_warmup(*flags.warmup);
  // Whoever picks directions wants just those.
  request.set_with_probes(flags.directions.empty());
  return request;
}

// A fleet gets fewer figures from each daemon by default.
v1::MeasureTransfersRequest MakeFleetRequest(const BenchFlags& flags) {
  v1::MeasureTransfersRequest request = MakeRequest(flags);
  if (request.sizes_bytes().empty()) request.add_sizes_bytes(kFleetBytes);
  if (request.host_memory().empty()) request.add_host_memory(v1::HOST_MEMORY_PINNED);
  if (request.directions().empty()) {
    request.add_directions(v1::DIRECTION_TO_DEVICE);
    request.add_directions(v1::DIRECTION_FROM_DEVICE);
  }
  return request;
}

absl::Status CheckAgainstBaseline(const BenchReport& report, const std::vector<Baseline>& baselines,
                                  std::optional<double> max_regression) {
  const std::string lack = "the baseline has nothing for " + report.server;
  if (report.baseline == nullptr) {
    std::string known;
    for (const Baseline& one : baselines | std::views::take(8))
      known += "; it has " + Quote(one.server + " on " + one.backend);
    return absl::FailedPreconditionError(lack + " on " + report.info.backend() + known);
  }
  std::vector<Measurement> all = report.Everything();
  const size_t unmatched =
      std::erase_if(all, [](const Measurement& one) { return !one.change_percent; });
  // The latency has no size, and so matches any run.
  if (std::ranges::none_of(all, [](const Measurement& one) { return one.gbps > 0; }))
    return absl::FailedPreconditionError(lack + " with the same size, direction and path");
  if (unmatched > 0)
    Tell(absl::StrFormat("the baseline lacks %d of the figures of %s", unmatched, report.server));
  const Measurement worst = std::ranges::min(all, {}, &Measurement::change_percent);
  const double loss = -worst.change_percent.value_or(0);
  if (!max_regression || loss <= *max_regression) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "a regression at %s: %s %s of %s is %.1f%% slower than in the baseline, and %g%% is allowed",
      report.server, report.PathName(worst), worst.direction, FormatBytes(worst.size_bytes), loss,
      *max_regression));
}

class Bench {
 public:
  Bench(const Shell& shell, const BenchFlags& flags, std::vector<Baseline> baselines)
      : shell_(shell), flags_(flags), baselines_(std::move(baselines)) {}

  absl::Status RunOne(const std::string& server) {
    BenchReport& report = reports_.emplace_back();
    const bool table = !shell_.json && !flags_.csv;
    v1::MeasureTransfersRequest request = MakeRequest(flags_);
    if (flags_.csv) request.set_with_probes(false);  // Its readers expect only the copies.
    GF_ASSIGN_OR_RETURN(const Client client, Connect(server, report));
    report.status = client.MeasureTransfers(
        request,
        [&](const v1::MeasureTransfersResponse& size) {
          report.sizes.push_back(size);
          if (table) PrintSize(report);
        },
        shell_.call);
    if (report.status.ok() && !flags_.daemon_only)
      report.status = MeasurePaths(client, request, report);
    if (report.sizes.empty()) return report.status;

    if (table && !report.paths.empty()) {
      std::cout << "From this client, in GB/s:\n\n";
      PrintTable(report.PathTable(), "rllrrrrrl");
      std::cout << '\n';
    }
    GF_RETURN_IF_ERROR(Show(report));
    GF_RETURN_IF_ERROR(CheckData());
    GF_RETURN_IF_ERROR(report.status);
    return CheckChanges();
  }

  absl::Status RunFleet(const std::vector<std::string>& servers) {
    reports_.resize(servers.size());
    ForEachHost(servers, [&](std::span<const size_t> indices) { MeasureHost(servers, indices); });
    const FleetReport fleet(reports_);
    if (!shell_.json && !flags_.csv) {
      std::cout << fleet.Title() << "\n\n";
      PrintTable(fleet.Table(), "lll" + std::string(fleet.columns().size(), 'r'));
      std::cout << '\n';
    }
    GF_RETURN_IF_ERROR(Show(fleet));
    GF_RETURN_IF_ERROR(CheckData());
    absl::Status changes = CheckChanges();
    const auto failed = [](const BenchReport& report) { return !report.status.ok(); };
    if (const auto first = std::ranges::find_if(reports_, failed); first != reports_.end()) {
      if (!changes.ok()) Tell(changes.message());
      return Annotate(first->status, absl::StrFormat("%d of %d servers failed; %s",
                                                     std::ranges::count_if(reports_, failed),
                                                     reports_.size(), first->server));
    }
    return changes;
  }

 private:
  absl::StatusOr<Client> Connect(const std::string& server, BenchReport& report) const {
    Shell shell = shell_;
    report.server = shell.client.address = server;
    report.time = absl::Now();
    GF_ASSIGN_OR_RETURN(Client client, shell.ConnectToHome());
    report.server = client.address();
    GF_ASSIGN_OR_RETURN(report.info, client.GetServerInfoWithReadings(shell.call));
    report.baseline = FindBaseline(baselines_, report.server, report.info.backend());
    return client;
  }

  absl::Status MeasurePaths(const Client& client, const v1::MeasureTransfersRequest& request,
                            BenchReport& report) const {
    for (const v1::MeasureTransfersResponse& size : report.sizes) {
      GF_ASSIGN_OR_RETURN(
          const std::vector<EndToEnd> paths,
          client.MeasureEndToEnd(size.size_bytes(), RepeatsOf(request), shell_.call));
      report.paths.insert(report.paths.end(), paths.begin(), paths.end());
    }
    return absl::OkStatus();
  }

  // Each daemon alone, and then perhaps all at once.
  void MeasureHost(const std::vector<std::string>& servers, std::span<const size_t> indices) {
    const v1::MeasureTransfersRequest request = MakeFleetRequest(flags_);
    std::vector<Client> clients;
    std::vector<BenchReport*> measured;
    std::set<std::string> instances;  // A daemon that is named twice would wait for itself.
    for (const size_t index : indices) {
      BenchReport& report = reports_[index];
      const absl::StatusOr<Client> client = Connect(servers[index], report);
      const auto keep = [&](const auto& size) { report.sizes.push_back(size); };
      report.status =
          client.ok() ? client->MeasureTransfers(request, keep, shell_.call) : client.status();
      if (!report.status.ok() || !instances.insert(report.info.instance_id()).second) continue;
      clients.push_back(*client);
      measured.push_back(&report);
    }
    if (flags_.together && clients.size() == 1)
      Tell(measured[0]->server + " has no other daemon on its host to run together with");
    if (!flags_.together || clients.size() < 2) return;
    for (const v1::Direction direction : {v1::DIRECTION_TO_DEVICE, v1::DIRECTION_FROM_DEVICE}) {
      const auto all = MeasureTogether(clients, std::ranges::max(request.sizes_bytes()), direction,
                                       flags_.iterations.value_or(kDefaultIterations), shell_.call);
      for (size_t i = 0; i < measured.size(); ++i) {
        measured[i]->status.Update(
            Annotate(all.status(), "while all of its host's daemons copied"));
        if (all.ok()) measured[i]->together.push_back((*all)[i]);
      }
    }
  }

  // A BenchReport or a FleetReport, after its tables.
  absl::Status Show(const auto& report) const {
    if (shell_.json) {
      PrintJson(report.ToJson());
    } else if (flags_.csv) {
      std::cout << ToCsv(reports_);
    } else {
      PrintChanges();
      for (const std::string& sentence : report.Conclusions()) std::cout << sentence << '\n';
    }
    return flags_.html.empty() ? absl::OkStatus() : WriteFile(flags_.html, ToHtml(report));
  }

  void PrintChanges() const {
    for (const BenchReport& report : reports_) {
      const std::vector<Row> rows = report.ChangeTable();
      if (rows.size() == 1) continue;
      std::cout << report.server << " since the baseline, in GB/s:\n\n";
      PrintTable(rows, "rllrrr");
      std::cout << '\n';
    }
  }

  absl::Status CheckData() const {
    for (const BenchReport& report : reports_) {
      if (std::ranges::count(report.Everything(), false, &Measurement::verified) > 0)
        return absl::DataLossError("bytes changed on their way to or from the device at " +
                                   report.server);
    }
    return absl::OkStatus();
  }

  // Names each daemon that falls short, and fails with the first.
  absl::Status CheckChanges() const {
    absl::Status first;
    for (const BenchReport& report : reports_) {
      if (flags_.baseline.empty() || report.sizes.empty()) continue;
      const absl::Status status = CheckAgainstBaseline(report, baselines_, flags_.max_regression);
      if (!status.ok() && (!first.ok() || !flags_.max_regression)) Tell(status.message());
      if (flags_.max_regression) first.Update(status);
    }
    return first;
  }

  const Shell& shell_;
  const BenchFlags& flags_;
  const std::vector<Baseline> baselines_;
  std::vector<BenchReport> reports_;
};

}  // namespace

absl::Status RunBench(const Shell& shell, const BenchFlags& flags) {
  GF_RETURN_IF_ERROR(CheckSideFile(flags.html));
  std::vector<Baseline> baselines;
  if (!flags.baseline.empty()) {
    GF_ASSIGN_OR_RETURN(baselines, ReadBaselines(flags.baseline));
  }
  const std::vector<std::string> servers = SplitServers(flags.servers);
  Bench bench(shell, flags, std::move(baselines));
  if (servers.size() > 1) return bench.RunFleet(servers);
  if (flags.together)
    return absl::InvalidArgumentError(
        "--together needs several servers: gpuferry bench A B --together");
  return bench.RunOne(servers.empty() ? shell.client.address : servers[0]);
}

}  // namespace gpuferry::cli
