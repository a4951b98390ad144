#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "client/cli/report/fleet_report.h"
#include "client/cli/report/html.h"

namespace gpuferry::cli {
namespace {

// What a bar's length shows.
double LengthOf(const Measurement& one) { return one.gbps > 0 ? one.gbps : one.time.median_ms; }

// Bandwidths share one scale, and times another.
double LongestLike(const FleetReport& fleet, const Measurement& one) {
  double longest = LengthOf(one);
  for (size_t row = 0; row < fleet.reports().size(); ++row) {
    for (size_t column = 0; column < fleet.columns().size(); ++column) {
      const auto& cell = fleet.cell(row, column);
      if (cell && (cell->measured.gbps > 0) == (one.gbps > 0))
        longest = std::max(longest, LengthOf(cell->measured));
    }
  }
  return longest;
}

std::string ToHtml(const FleetReport& fleet, const FleetReport::Cell& cell) {
  const Measurement& one = cell.measured;
  const double longest = LongestLike(fleet, one);
  return absl::StrFormat(
      R"(<td%s>%s%s<div class=bar style="width:%.2fem"></div>%s)",
      cell.outlier() ? " class=outlier" : "", one.Figure(), cell.outlier() ? " *" : "",
      longest > 0 ? 4.5 * LengthOf(one) / longest : 0,
      one.change_percent ? absl::StrFormat("<small>%+.1f%%</small>", *one.change_percent) : "");
}

std::string Grid(const FleetReport& fleet) {
  std::string html = "<div class=scroll><table class=fleet>\n<tr><th>Server";
  for (const auto& [size, direction, path] : fleet.columns())
    absl::StrAppend(&html, "<th>", Escape(direction), "<small>", Escape(path), "</small>");
  for (size_t row = 0; row < fleet.reports().size(); ++row) {
    const BenchReport& report = fleet.reports()[row];
    const std::string link = LinkOf(report);
    absl::StrAppend(&html, "\n<tr><th>", Escape(report.server), "<small>",
                    report.sizes.empty() ? "failed" : Escape(report.info.device().name()),
                    link == "-" ? "" : "<br>" + link, "</small>");
    for (size_t column = 0; column < fleet.columns().size(); ++column) {
      const auto& cell = fleet.cell(row, column);
      html += cell ? ToHtml(fleet, *cell) : "<td>-";
    }
  }
  return html + "\n</table></div>\n";
}

}  // namespace

std::string ToHtml(const FleetReport& fleet) {
  std::string html = PageStart("Fleet benchmark", fleet.Title(), fleet.Conclusions()) + Grid(fleet);
  html +=
      "<p class=legend>A star marks an outlier. Pinned is a copy alone, kernel one that a kernel "
      "makes, duplex one while the other direction is full, and together one while the host's "
      "other daemons copy. Host-read is a latency. A percentage is the change in speed since the "
      "baseline.</p>\n";
  for (const BenchReport& report : fleet.reports()) {
    if (report.sizes.empty()) continue;
    html += Details(absl::StrCat(report.Title(), ", version ", report.info.version(), ", ",
                                 absl::FormatTime("%F %T UTC", report.time, absl::UTCTimeZone())),
                    Table(RowsOf(report.Everything())));
  }
  return html + "</html>\n";
}

}  // namespace gpuferry::cli
