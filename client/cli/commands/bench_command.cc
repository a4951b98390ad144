#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_format.h"

#include "client/cli/commands/commands.h"
#include "client/cli/report/bench_report.h"
#include "client/cli/report/verdict.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry::cli {
namespace {

constexpr int kBarWidth = 16;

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
  for (const Measurement& one : MeasurementsOf(report.sizes.back())) {
    std::string bar(std::clamp<int64_t>(std::lround(one.gbps / scale * kBarWidth), 1, kBarWidth),
                    '#');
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
  return request;
}

}  // namespace

absl::Status RunBench(const Shell& shell, const BenchFlags& flags) {
  GF_RETURN_IF_ERROR(CheckSideFile(flags.html));
  GF_ASSIGN_OR_RETURN(const Client client, shell.ConnectToHome());
  BenchReport report = {.server = client.address()};
  GF_ASSIGN_OR_RETURN(report.info, client.GetServerInfo(shell.call));

  const bool table = !shell.json && !flags.csv;
  const v1::MeasureTransfersRequest request = MakeRequest(flags);
  const auto on_size = [&](const v1::MeasureTransfersResponse& size) {
    report.sizes.push_back(size);
    if (table) PrintSize(report);
  };
  const auto measure = [&]() -> absl::Status {
    GF_RETURN_IF_ERROR(client.MeasureTransfers(request, on_size, shell.call));
    for (size_t i = 0; i < report.sizes.size() && !flags.daemon_only; ++i) {
      GF_ASSIGN_OR_RETURN(
          const std::vector<EndToEnd> paths,
          client.MeasureEndToEnd(report.sizes[i].size_bytes(), RepeatsOf(request), shell.call));
      report.paths.insert(report.paths.end(), paths.begin(), paths.end());
    }
    return absl::OkStatus();
  };
  absl::Status status = measure();  // What was measured before a failure is still shown.
  if (report.sizes.empty()) return status;

  if (shell.json) {
    PrintJson(report.ToJson());
  } else if (flags.csv) {
    std::cout << report.ToCsv();
  } else {
    if (!report.paths.empty()) {
      std::cout << "From this client, in GB/s:\n\n";
      PrintTable(report.PathTable(), "rllrrrrrl");
      std::cout << '\n';
    }
    for (const std::string& sentence : report.Conclusions()) std::cout << sentence << '\n';
  }
  if (!flags.html.empty()) GF_RETURN_IF_ERROR(WriteFile(flags.html, ToHtml(report)));
  if (std::ranges::count(report.Measurements(), false, &Measurement::verified) > 0) {
    return absl::DataLossError("bytes changed on their way to or from the device");
  }
  return status;
}

}  // namespace gpuferry::cli
