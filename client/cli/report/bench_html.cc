#include <algorithm>
#include <cmath>
#include <functional>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

#include "client/cli/report/bench_report.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

constexpr char kStyle[] = R"(
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; margin-bottom: 0; }
h2 { font-size: 1.15rem; margin: 2rem 0 .25rem; }
h3 { font-size: .95rem; margin: .5rem 0 0; }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(19rem, 1fr)); gap: 0 1.5rem; }
svg text { fill: currentColor; font-size: 12px; }
.legend { display: flex; flex-wrap: wrap; gap: 0 1.25rem; font-size: .85rem; }
.scroll { overflow-x: auto; margin-top: 1rem; }
table { border-collapse: collapse; font-size: .85rem; font-variant-numeric: tabular-nums; width: 100%; }
th, td { text-align: right; padding: .15rem .6rem; white-space: nowrap; border-bottom: 1px solid #8883; }
summary { cursor: pointer; margin-top: 1rem; }
)";

std::string Escape(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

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

std::string Table(const std::vector<Row>& rows) {
  std::string html = "<div class=scroll><table>\n";
  for (const Row& row : rows) {
    html += "<tr>";
    for (const std::string& cell : row)
      absl::StrAppend(&html, &row == rows.data() ? "<th>" : "<td>", Escape(cell));
    html += '\n';
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string ToHtml(const BenchReport& report) {
  std::vector<Measurement> by_daemon;
  std::vector<Measurement> by_client;
  std::vector<Row> rows = {MeasurementHeading()};
  for (const Measurement& one : report.Measurements()) {
    rows.push_back(ToRow(one));
    if (one.direction != "upload" && one.direction != "download") {
      by_daemon.push_back(one);
    } else if (!one.path.ends_with("-staging")) {
      by_client.push_back(one);
    }
  }
  const std::string title = Escape(report.Title());
  std::string html = absl::StrCat(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n<title>gpuferry "
      "bench: ",
      title, "</title>\n<style>", kStyle, "</style>\n<h1>Transfer benchmark</h1>\n<p>", title,
      "</p>\n<ul>\n");
  for (const std::string& sentence : report.Conclusions())
    absl::StrAppend(&html, "<li>", Escape(sentence), "\n");
  html += "</ul>\n" + Curves("Inside the daemon", by_daemon);
  if (!by_client.empty()) {
    html += Curves("From this client", by_client) + "<h2>Stages side by side, GB/s</h2>" +
            Table(report.PathTable());
  }
  return html + "<details><summary>Every measurement</summary>" + Table(rows) +
         "</details>\n</html>\n";
}

}  // namespace gpuferry::cli
