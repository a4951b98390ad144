#pragma once

// Several daemons' benchmarks side by side.

#include <optional>
#include <string>
#include <vector>

#include "client/cli/report/bench_report.h"

namespace gpuferry::cli {

class FleetReport {
 public:
  // One daemon's figure in one column.
  struct Cell {
    bool outlier() const;

    Measurement measured;
    double share_of_peers = 1;  // of the usual speed of the same model of device
  };

  explicit FleetReport(const std::vector<BenchReport>& reports);

  const std::vector<BenchReport>& reports() const { return reports_; }
  // What was measured at the largest size, and the latencies.
  const std::vector<MeasurementKey>& columns() const { return columns_; }
  const std::optional<Cell>& cell(size_t report, size_t column) const {
    return cells_[report][column];
  }

  std::string Title() const;
  // Two heading rows, and one for each daemon. A star marks an outlier.
  std::vector<Row> Table() const;
  std::vector<std::string> Conclusions() const;
  Json ToJson() const;

 private:
  void CompareWithPeers(size_t column);
  void Conclude(size_t index, std::vector<std::string>& sentences) const;

  const std::vector<BenchReport>& reports_;
  std::vector<MeasurementKey> columns_;
  std::vector<std::vector<std::optional<Cell>>> cells_;
};

// As `check` writes it, from the last size that was measured.
std::string LinkOf(const BenchReport& report);

// One page that needs no other file and no script.
std::string ToHtml(const FleetReport& fleet);

}  // namespace gpuferry::cli
