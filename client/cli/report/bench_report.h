#pragma once

// What `bench` measured, and the forms in which it is shown.

#include <optional>
#include <string>
#include <vector>

#include "client/cli/report/output.h"
#include "gpuferry/end_to_end.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry::cli {

// One line of results, by the daemon or end to end.
struct Measurement {
  uint64_t size_bytes = 0;
  std::string direction;
  std::string path;  // "pinned", "pageable", "device"; or an EndToEnd's path or stage
  Statistics time;
  double gbps = 0;
  std::optional<bool> verified;  // absent where no data is kept
  bool disturbed = false;
};

std::vector<Measurement> MeasurementsOf(const v1::MeasureTransfersResponse& size);

// "to-device" and the like.
std::string DirectionName(v1::Direction direction);

struct BenchReport {
  std::string Title() const;
  std::vector<Measurement> Measurements() const;
  // The stages of each path side by side, under a heading row.
  std::vector<Row> PathTable() const;
  // Sentences that name the bottleneck, and anything that casts doubt on the figures.
  std::vector<std::string> Conclusions() const;
  Json ToJson() const;
  std::string ToCsv() const;

  std::string server;
  v1::GetServerInfoResponse info;
  std::vector<v1::MeasureTransfersResponse> sizes;
  std::vector<EndToEnd> paths;
};

Row MeasurementHeading();
Row ToRow(const Measurement& measurement);

// One page that needs no other file and no script.
std::string ToHtml(const BenchReport& report);

}  // namespace gpuferry::cli
