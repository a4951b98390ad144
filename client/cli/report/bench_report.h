#pragma once

// What `bench` measured, and the forms in which it is shown.

#include <optional>
#include <string>
#include <vector>

#include "absl/time/time.h"

#include "client/cli/report/baseline.h"
#include "client/cli/report/output.h"
#include "gpuferry/end_to_end.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry::cli {

// One line of results, by the daemon or end to end.
struct Measurement {
  MeasurementKey key() const { return {size_bytes, direction, path}; }
  double speed() const { return SpeedOf(gbps, time.median_ms); }
  // The bandwidth in GB/s, or else the time.
  std::string Figure() const;

  uint64_t size_bytes = 0;
  std::string direction;
  std::string path;  // the host's memory, a probe, "together", or an EndToEnd's path or stage
  Statistics time;
  double gbps = 0;               // 0 for a latency
  std::optional<bool> verified;  // absent where no data is kept
  bool disturbed = false;
  std::optional<double> change_percent = {};  // of the speed, since the baseline
};

std::vector<Measurement> MeasurementsOf(const v1::MeasureTransfersResponse& size);

// "to-device" and the like.
std::string DirectionName(v1::Direction direction);

struct BenchReport {
  std::string Title() const;
  std::vector<Measurement> Measurements() const;
  std::vector<Measurement> Probes() const;
  // Those two, and `together`.
  std::vector<Measurement> Everything() const;
  // For people, who see the carrier where the JSON has "grpc" for either.
  std::string PathName(const Measurement& one) const;
  // What the baseline has too, under a heading row.
  std::vector<Row> ChangeTable() const;
  // The stages of each path side by side, under a heading row.
  std::vector<Row> PathTable() const;
  // Sentences that name the bottleneck, and anything that casts doubt on the figures.
  std::vector<std::string> Conclusions() const;
  Json ToJson() const;

  std::string server;
  v1::GetServerInfoResponse info;
  std::vector<v1::MeasureTransfersResponse> sizes;
  std::vector<EndToEnd> paths;
  std::vector<Measurement> together;  // while the host's other daemons copied too
  absl::Time time;
  absl::Status status;  // What was measured before a failure is still shown.
  const Baseline* baseline = nullptr;
};

std::string ToCsv(const std::vector<BenchReport>& reports);

Row MeasurementHeading();
Row ToRow(const Measurement& measurement);
// The heading, and a row for each.
std::vector<Row> RowsOf(const std::vector<Measurement>& measurements);

// One page that needs no other file and no script.
std::string ToHtml(const BenchReport& report);

}  // namespace gpuferry::cli
