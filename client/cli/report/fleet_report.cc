#include "client/cli/report/fleet_report.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "client/cli/report/verdict.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

// Healthy links of one model differ by up to a tenth from host to host.
constexpr double kLeastShare = 0.85;

uint64_t LargestSize(const std::vector<BenchReport>& reports) {
  uint64_t largest = 0;
  for (const BenchReport& report : reports) {
    for (const auto& size : report.sizes) largest = std::max(largest, size.size_bytes());
  }
  return largest;
}

// Such as "to-device by 48%", for each copy that its host's others slow down.
std::vector<std::string> LossesTogether(const BenchReport& report) {
  std::vector<std::string> losses;
  const std::vector<Measurement> all = report.Measurements();
  for (const Measurement& one : report.together) {
    const auto alone = std::ranges::find(
        all, MeasurementKey(one.size_bytes, one.direction, "pinned"), &Measurement::key);
    if (alone != all.end() && one.gbps < kLeastShare * alone->gbps)
      losses.push_back(
          absl::StrFormat("%s by %.0f%%", one.direction, 100 - 100 * one.gbps / alone->gbps));
  }
  return losses;
}

}  // namespace

std::string LinkOf(const BenchReport& report) {
  if (report.sizes.empty() || !report.sizes.back().has_link()) return "-";
  return FormatLink(report.sizes.back().link().generation(), report.sizes.back().link().width());
}

bool FleetReport::Cell::outlier() const { return share_of_peers < kLeastShare; }

FleetReport::FleetReport(const std::vector<BenchReport>& reports) : reports_(reports) {
  const uint64_t largest = LargestSize(reports);
  for (const BenchReport& report : reports) {
    std::vector<std::optional<Cell>>& row = cells_.emplace_back();
    for (const Measurement& one : report.Everything()) {
      if (one.size_bytes != largest && one.direction != "host-read") continue;
      const size_t column = std::ranges::find(columns_, one.key()) - columns_.begin();
      if (column == columns_.size()) columns_.push_back(one.key());
      row.resize(columns_.size());
      row[column] = {one};
    }
  }
  for (auto& row : cells_) row.resize(columns_.size());
  for (size_t column = 0; column < columns_.size(); ++column) CompareWithPeers(column);
}

void FleetReport::CompareWithPeers(size_t column) {
  std::map<std::string, std::vector<Cell*>> by_model;
  for (size_t i = 0; i < reports_.size(); ++i) {
    if (std::optional<Cell>& cell = cells_[i][column])
      by_model[reports_[i].info.device().name()].push_back(&*cell);
  }
  for (auto& [model, peers] : by_model) {
    std::ranges::sort(peers, {}, [](const Cell* cell) { return cell->measured.speed(); });
    // The upper median, so that of two the slower one stands out.
    const double usual = peers[peers.size() / 2]->measured.speed();
    for (Cell* cell : peers) {
      if (usual > 0) cell->share_of_peers = cell->measured.speed() / usual;
    }
  }
}

std::string FleetReport::Title() const {
  return absl::StrCat(
      reports_.size(), " daemons",
      columns_.empty() ? "" : "; copies of " + FormatBytes(LargestSize(reports_)) + ", in GB/s");
}

std::vector<Row> FleetReport::Table() const {
  std::vector<Row> rows = {{"", "", ""}, {"SERVER", "DEVICE", "LINK"}};
  for (const auto& [size, direction, path] : columns_) {
    rows[0].push_back(direction + " ");
    rows[1].push_back(path + " ");
  }
  for (size_t i = 0; i < reports_.size(); ++i) {
    const BenchReport& report = reports_[i];
    const std::string& device = report.info.device().name();
    Row& row = rows.emplace_back(Row{report.server, device.empty() ? "-" : device, LinkOf(report)});
    for (const std::optional<Cell>& cell : cells_[i])
      row.push_back(cell ? cell->measured.Figure() + (cell->outlier() ? "*" : " ") : "- ");
  }
  return rows;
}

void FleetReport::Conclude(size_t index, std::vector<std::string>& sentences) const {
  const BenchReport& report = reports_[index];
  const auto say = [&](const auto&... parts) {
    sentences.push_back(absl::StrCat(report.server, parts...));
  };
  if (!report.status.ok()) say(" failed: ", report.status.message());
  const Cell* worst = nullptr;
  for (const std::optional<Cell>& cell : cells_[index]) {
    if (cell && cell->outlier() &&
        (worst == nullptr || cell->share_of_peers < worst->share_of_peers))
      worst = &*cell;
  }
  if (worst != nullptr) {
    say(absl::StrFormat(" is an outlier: %s %s has %.0f%% of the usual speed of its model.",
                        worst->measured.path, worst->measured.direction,
                        100 * worst->share_of_peers),
        " `gpuferry check` may name the cause.");
  }
  if (const std::vector<std::string> losses = LossesTogether(report); !losses.empty()) {
    say(" slows down while its host's other daemons copy: ", absl::StrJoin(losses, " and "),
        ". Those that slow down together share a PCIe switch or the host's memory bus.");
  }
  for (const std::string& sentence : report.Conclusions()) say(": ", sentence);
}

std::vector<std::string> FleetReport::Conclusions() const {
  std::vector<std::string> sentences;
  for (size_t i = 0; i < reports_.size(); ++i) Conclude(i, sentences);
  if (sentences.empty()) {
    sentences.push_back(
        absl::StrFormat("No daemon is more than %.0f%% slower than the usual for its model.",
                        100 - 100 * kLeastShare));
  }
  for (const BenchReport& report : reports_) {
    if (report.info.backend() == "cpu")
      sentences.push_back(report.server + " has the CPU backend: no figure describes a GPU.");
  }
  return sentences;
}

Json FleetReport::ToJson() const {
  Json servers = Json::array();
  for (size_t i = 0; i < reports_.size(); ++i) {
    Json record = reports_[i].ToJson();
    record["outliers"] = Json::array();
    for (const std::optional<Cell>& cell : cells_[i]) {
      if (!cell || !cell->outlier()) continue;
      record["outliers"].push_back({{"direction", cell->measured.direction},
                                    {"path", cell->measured.path},
                                    {"share_of_peers", cell->share_of_peers}});
    }
    servers.push_back(std::move(record));
  }
  return {{"servers", std::move(servers)}, {"conclusions", Conclusions()}};
}

}  // namespace gpuferry::cli
