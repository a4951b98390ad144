#pragma once

// The rules by which `check` and `bench` judge measurements.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gpuferry/end_to_end.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry::cli {

// From best to worst.
enum class Grade { kOk, kUnknown, kFail };
const char* NameOf(Grade grade);

struct Finding {
  std::string rule;
  Grade grade;
  std::string message;
};

bool IsAboutSpeed(const Finding& finding);
Grade Worst(const std::vector<Finding>& findings);

// "PCIe 5 x16", or "unknown" if either is 0.
std::string FormatLink(uint32_t generation, uint32_t width);

// What such a link carries each way after line coding, or nothing if it is unknown.
std::optional<double> LinkGbps(uint32_t generation, uint32_t width);

// The result for pinned memory in that direction, or null.
const v1::TransferResult* FindPinned(const v1::MeasureTransfersResponse& size,
                                     v1::Direction direction);

// Judges pinned copies to and from the device.
std::vector<Finding> JudgeLink(const v1::MeasureTransfersResponse& size,
                               std::optional<double> min_gbps);

// The slowest stage of a path: "network", "staging" or `link_name`, which takes `link_ms`.
std::string Bottleneck(const EndToEnd& path, const std::string& link_name,
                       std::optional<double> link_ms);

}  // namespace gpuferry::cli
