#pragma once

// An earlier run of `bench --json`, to compare with.

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"

namespace gpuferry::cli {

// A size, a direction and a path.
using MeasurementKey = std::tuple<uint64_t, std::string, std::string>;

// A latency has no bandwidth.
inline double SpeedOf(double gbps, double median_ms) {
  return gbps > 0 ? gbps : median_ms > 0 ? 1 / median_ms : 0;
}

// One daemon's part of it.
struct Baseline {
  std::string server;
  std::string backend;
  std::map<MeasurementKey, double> speeds;
};

// Of one daemon or of several, from any release.
absl::StatusOr<std::vector<Baseline>> ReadBaselines(const std::string& path);

// That of the same address; or if there is only one, that, since it may stand for a whole fleet.
// Null if there is none, or it is another backend's.
const Baseline* FindBaseline(const std::vector<Baseline>& all, const std::string& server,
                             const std::string& backend);

}  // namespace gpuferry::cli
