#include "client/cli/report/readings.h"

#include <algorithm>
#include <optional>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

using Readings = v1::GpuReadings;
using Parts = std::vector<std::string>;

// A healthy link resends a packet now and then, but not this many in the gigabytes of one check.
constexpr uint64_t kMaxReplays = 8;

// What one reading says. With a `remedy`, it could slow the link.
struct Sign {
  const char* rule;
  std::string seen;
  std::string remedy = {};
  bool is_fault = false;  // even while the link is fast
};

Parts ThrottleReasons(const v1::Throttling& why) {
  Parts reasons;
  if (why.thermal()) reasons.emplace_back("heat");
  if (why.power_brake()) reasons.emplace_back("the power supply's brake");
  if (why.hardware_slowdown()) reasons.emplace_back("a hardware slowdown");
  if (why.power_cap()) reasons.emplace_back("its power limit");
  return reasons;
}

std::string DescribeThrottling(const v1::Throttling& why) {
  const Parts reasons = ThrottleReasons(why);
  return reasons.empty() ? "not throttled" : "throttled by " + absl::StrJoin(reasons, " and ");
}

std::string DescribeState(const Readings& gpu) {
  Parts parts;
  if (gpu.has_temperature_celsius()) parts.push_back(absl::StrCat(gpu.temperature_celsius(), " C"));
  if (gpu.has_power_watts()) {
    parts.push_back(absl::StrFormat("%.0f W", gpu.power_watts()));
    if (gpu.has_power_limit_watts())
      absl::StrAppendFormat(&parts.back(), " of %.0f W", gpu.power_limit_watts());
  }
  if (gpu.has_utilization_percent())
    parts.push_back(absl::StrCat(gpu.utilization_percent(), "% busy"));
  if (gpu.has_throttling()) parts.push_back(DescribeThrottling(gpu.throttling()));
  return absl::StrJoin(parts, ", ");
}

std::string DescribeMemory(const Readings& gpu) {
  Parts parts;
  if (gpu.has_corrected_ecc_errors())
    parts.push_back(absl::StrCat(gpu.corrected_ecc_errors(), " corrected errors"));
  if (gpu.has_uncorrected_ecc_errors())
    parts.push_back(absl::StrCat(gpu.uncorrected_ecc_errors(), " uncorrected errors"));
  const v1::RemappedRows& rows = gpu.remapped_rows();
  if (gpu.has_remapped_rows())
    parts.push_back(absl::StrCat(rows.corrected() + rows.uncorrected(), " rows remapped"));
  if (rows.pending()) parts.emplace_back("a remapping is pending");
  if (rows.failed()) parts.emplace_back("a remapping failed");
  return absl::StrJoin(parts, ", ");
}

std::string DescribeNeighbours(const Readings& gpu) {
  if (!gpu.has_other_processes()) {
    if (!gpu.has_other_memory_bytes()) return "";
    return "processes that the daemon cannot see hold " + FormatBytes(gpu.other_memory_bytes());
  }
  if (gpu.other_processes() == 0) return "no other process computes on this GPU";
  return absl::StrCat(
      gpu.other_processes(), gpu.other_processes() == 1 ? " other process" : " other processes",
      " on this GPU",
      gpu.has_other_memory_bytes() ? ", with " + FormatBytes(gpu.other_memory_bytes()) : "");
}

std::string DescribeNodes(const Readings& gpu) {
  if (!gpu.has_gpu_numa_node()) return "";
  return absl::StrCat("the GPU is on node ", gpu.gpu_numa_node(),
                      gpu.has_pool_numa_node()
                          ? absl::StrCat(" and the pinned pool on node ", gpu.pool_numa_node())
                          : "");
}

Finding JudgeMemory(const Readings& gpu) {
  const char* remedy = gpu.remapped_rows().failed() ? "; replace the GPU"
                       : gpu.remapped_rows().pending() || gpu.uncorrected_ecc_errors() > 0
                           ? "; stop its work and reset the GPU, and replace it if this returns"
                           : "";
  return {"memory", *remedy == 0 ? Grade::kOk : Grade::kFail, DescribeMemory(gpu) + remedy};
}

// The likeliest cause of a slow link first.
std::vector<Sign> SignsIn(const Readings& before, const Readings& after) {
  std::vector<Sign> signs;
  if (before.has_pcie_replays() && after.has_pcie_replays()) {
    const uint64_t fresh =
        after.pcie_replays() - std::min(before.pcie_replays(), after.pcie_replays());
    signs.push_back({"replays", absl::StrCat(fresh, " PCIe packets resent during the test, ",
                                             after.pcie_replays(), " in all")});
    signs.back().is_fault = fresh > kMaxReplays;
    if (fresh > kMaxReplays) signs.back().remedy = "reseat the card, and check its riser or cable";
  }
  if (after.has_throttling()) {
    v1::Throttling why = before.throttling();
    why.MergeFrom(after.throttling());
    const bool fault = why.thermal() || why.power_brake() || why.hardware_slowdown();
    signs.push_back({"throttle", DescribeThrottling(why),
                     why.thermal()       ? "check the fans and the airflow"
                     : why.power_brake() ? "check the power supply and its cables"
                     : fault             ? "check the cooling and the power supply"
                                         : "",
                     fault});
    if (after.has_temperature_celsius())
      absl::StrAppend(&signs.back().seen, ", at ", after.temperature_celsius(), " C");
  }
  if (after.has_gpu_numa_node() && after.has_pool_numa_node()) {
    signs.push_back({"numa", DescribeNodes(after)});
    if (after.gpu_numa_node() != after.pool_numa_node()) {
      signs.back().remedy = absl::StrCat("let the daemon use the cores and memory of node ",
                                         after.gpu_numa_node(), ", and restart it");
    }
  }
  const Readings& crowded = before.other_processes() > after.other_processes() ? before : after;
  if (!DescribeNeighbours(crowded).empty()) {
    signs.push_back({"neighbour", DescribeNeighbours(crowded)});
    if (crowded.other_processes() > 0 || crowded.other_memory_bytes() > 0)
      signs.back().remedy = "nvidia-smi on that host names them; check again without them";
  }
  return signs;
}

std::string LikelyCause(const std::vector<Finding>& findings, const std::vector<Sign>& signs) {
  const auto link = std::ranges::find(findings, "link", &Finding::rule);
  if (link != findings.end() && link->grade == Grade::kFail) return link->message;
  for (const Sign& sign : signs) {
    if (!sign.remedy.empty()) return sign.seen + "; " + sign.remedy;
  }
  return "no reading explains it; `gpuferry bench --together` shows whether this host's GPUs slow "
         "each other";
}

}  // namespace

std::vector<Row> DescribeReadings(const Readings& readings) {
  std::vector<Row> rows = {
      {"uuid", readings.uuid()},
      {"state", readings.nvml_error().empty() ? DescribeState(readings)
                                              : "unknown, because " + readings.nvml_error()},
      {"ecc", DescribeMemory(readings)},
      {"replays", readings.has_pcie_replays()
                      ? absl::StrCat(readings.pcie_replays(), " PCIe packets resent")
                      : ""},
      {"neighbours", DescribeNeighbours(readings)},
      {"numa", DescribeNodes(readings)}};
  std::erase_if(rows, [](const Row& row) { return row[1].empty(); });
  return rows;
}

void AddFindingsOf(const Readings& before, const Readings& after, std::vector<Finding>& findings) {
  const bool slow = std::ranges::any_of(findings, [](const Finding& finding) {
    return finding.grade == Grade::kFail && IsAboutSpeed(finding);
  });
  if (!DescribeMemory(after).empty()) findings.push_back(JudgeMemory(after));
  const std::vector<Sign> signs = SignsIn(before, after);
  for (const Sign& sign : signs) {
    const bool advises =
        sign.is_fault || (sign.rule == std::string("numa") && !sign.remedy.empty());
    findings.push_back({sign.rule, sign.is_fault ? Grade::kFail : Grade::kOk,
                        advises ? sign.seen + "; " + sign.remedy : sign.seen});
  }
  if (slow) findings.push_back({"cause", Grade::kFail, LikelyCause(findings, signs)});
}

}  // namespace gpuferry::cli
