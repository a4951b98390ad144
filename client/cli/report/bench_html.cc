#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "client/cli/report/bench_report.h"
#include "client/cli/report/html.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

struct Series {
  std::string name;
  std::string stroke;  // SVG attributes
  std::vector<Measurement> points;
};

// The colour tells the direction, and the dashes the path.
std::vector<Series> GroupIntoSeries(std::vector<Measurement> measurements) {
  constexpr const char* kColours[] = {"#2b7fd4", "#e0701a", "#1f9e77", "#b565c4", "#8a8a8a"};
  constexpr const char* kDashes[] = {"none", "7 4", "2 3", "9 3 2 3"};
  std::ranges::stable_sort(measurements, {}, &Measurement::size_bytes);
  std::vector<Series> all;
  std::map<std::string, size_t> colours;
  std::map<std::string, size_t> dashes;
  for (const Measurement& point : measurements) {
    if (point.gbps <= 0) continue;
    const std::string name = absl::StrCat(point.direction, ", ", point.path);
    auto series = std::ranges::find(all, name, &Series::name);
    if (series == all.end()) {
      const size_t colour = colours.emplace(point.direction, colours.size()).first->second;
      series = all.insert(
          series,
          {name, absl::StrFormat(R"(stroke="%s" stroke-dasharray="%s" stroke-width="2")",
                                 kColours[colour % 5], kDashes[dashes[point.direction]++ % 4])});
    }
    series->points.push_back(point);
  }
  return all;
}

// Both axes are logarithmic.
std::string Chart(const char* title, const std::vector<Series>& all,
                  const std::function<double(const Measurement&)>& value,
                  const std::function<std::string(double)>& label) {
  constexpr double kLeft = 62, kRight = 450, kTop = 12, kBottom = 270;
  std::vector<double> sizes;
  std::vector<double> values;
  for (const Series& series : all) {
    for (const Measurement& point : series.points) {
      sizes.push_back(std::log2(point.size_bytes));
      values.push_back(std::log10(value(point)));
    }
  }
  if (values.empty()) return "";
  const int first = static_cast<int>(std::floor(std::ranges::min(sizes)));
  const int last = std::max(first + 1, static_cast<int>(std::ceil(std::ranges::max(sizes))));
  const int low = static_cast<int>(std::floor(std::ranges::min(values)));
  const int high = std::max(low + 1, static_cast<int>(std::ceil(std::ranges::max(values))));
  const auto x = [&](double power) {
    return kLeft + (kRight - kLeft) * (power - first) / (last - first);
  };
  const auto y = [&](double power) {
    return kBottom - (kBottom - kTop) * (power - low) / (high - low);
  };

  std::string svg = absl::StrFormat(
      R"(<div><h3>%1$s</h3><svg viewBox="0 0 480 300" role="img" aria-label="%1$s by size">)",
      title);
  for (int power = low; power <= high; ++power) {
    absl::StrAppendFormat(
        &svg,
        R"(<path d="M%g %.1fH%g" stroke="#8884"/><text x="%g" y="%.1f" text-anchor="end">%s</text>)",
        kLeft, y(power), kRight, kLeft - 8, y(power) + 4, label(std::pow(10, power)));
  }
  for (int power = first; power <= last; power += (last - first + 4) / 5) {
    absl::StrAppendFormat(
        &svg,
        R"(<path d="M%.1f %gV%g" stroke="#8882"/><text x="%.1f" y="%g" text-anchor="middle">%s</text>)",
        x(power), kTop, kBottom, x(power), kBottom + 18, FormatBytes(uint64_t{1} << power));
  }
  for (const Series& series : all) {
    std::string line;
    std::string dots;
    for (const Measurement& point : series.points) {
      const double across = x(std::log2(point.size_bytes));
      const double up = y(std::log10(value(point)));
      absl::StrAppendFormat(&line, "%.1f,%.1f ", across, up);
      absl::StrAppendFormat(
          &dots,
          R"(<circle cx="%.1f" cy="%.1f" r="1.5" stroke-dasharray="none"><title>%s, %s: %s</title></circle>)",
          across, up, Escape(series.name), FormatBytes(point.size_bytes), label(value(point)));
    }
    absl::StrAppendFormat(&svg, R"(<g %s fill="none"><polyline points="%s"/>%s</g>)", series.stroke,
                          line, dots);
  }
  return svg + "</svg></div>\n";
}

std::string Curves(const char* heading, const std::vector<Measurement>& measurements) {
  const std::vector<Series> all = GroupIntoSeries(measurements);
  std::string html = absl::StrCat("<h2>", heading, "</h2>\n<div class=pair>");
  html += Chart("Bandwidth, GB/s", all, &Measurement::gbps,
                [](double gbps) { return absl::StrFormat("%.5g", gbps); });
  html += Chart(
      "Median latency", all, [](const Measurement& point) { return point.time.median_ms; },
      FormatMs);
  html += "</div><div class=legend>";
  for (const Series& series : all) {
    absl::StrAppendFormat(
        &html, R"(<span><svg width="28" height="8"><path d="M0 4H28" %s/></svg> %s</span>)",
        series.stroke, Escape(series.name));
  }
  return html + "</div>\n";
}

}  // namespace

std::string ToHtml(const BenchReport& report) {
  std::vector<Measurement> by_daemon;
  std::vector<Measurement> by_client;
  for (const Measurement& one : report.Measurements()) {
    if (one.direction != "upload" && one.direction != "download") {
      by_daemon.push_back(one);
    } else if (!one.path.ends_with("-staging")) {
      by_client.push_back(one);
    }
  }
  std::string html = PageStart("Transfer benchmark", report.Title(), report.Conclusions()) +
                     Curves("Inside the daemon", by_daemon);
  if (const std::vector<Measurement> probes = report.Probes(); !probes.empty())
    html += "<h2>Other ways over the link</h2>" + Table(RowsOf(probes));
  if (!by_client.empty()) {
    html += Curves("From this client", by_client) + "<h2>Stages side by side, GB/s</h2>" +
            Table(report.PathTable());
  }
  if (report.baseline != nullptr)
    html += "<h2>Since the baseline, GB/s</h2>" + Table(report.ChangeTable());
  return html + Details("Every measurement", Table(RowsOf(report.Measurements()))) + "</html>\n";
}

}  // namespace gpuferry::cli
