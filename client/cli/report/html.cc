#include "client/cli/report/html.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"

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
.fleet th, .fleet td { padding: .3rem .35rem; vertical-align: top; }
.fleet tr > :first-child { text-align: left; }
.fleet small { display: block; font-weight: normal; opacity: .75; }
.bar { height: 5px; margin-top: 2px; background: #2b7fd4; }
.outlier { background: #e0701a26; font-weight: bold; }
.outlier .bar { background: #e0701a; }
)";

}  // namespace

std::string Escape(const std::string& text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

std::string PageStart(const char* heading, const std::string& title,
                      const std::vector<std::string>& conclusions) {
  std::string html = absl::StrCat(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>\n"
      "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
      "<title>gpuferry bench: ",
      Escape(title), "</title>\n<style>", kStyle, "</style>\n<h1>", heading, "</h1>\n<p>",
      Escape(title), "</p>\n<ul>\n");
  for (const std::string& sentence : conclusions)
    absl::StrAppend(&html, "<li>", Escape(sentence), "\n");
  return html + "</ul>\n";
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

std::string Details(const std::string& summary, const std::string& html) {
  return absl::StrCat("<details><summary>", Escape(summary), "</summary>", html, "</details>\n");
}

}  // namespace gpuferry::cli
