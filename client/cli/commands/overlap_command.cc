#include <algorithm>
#include <array>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "client/cli/commands/commands.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

using Result = v1::MeasureOverlapResponse;

struct StageRow {
  const char* name;
  const v1::Interval& (v1::ArrayTimeline::*of)() const;
};

constexpr std::array<StageRow, 3> kStages = {{{"copy in", &v1::ArrayTimeline::copy_in},
                                              {"kernel", &v1::ArrayTimeline::kernel},
                                              {"copy out", &v1::ArrayTimeline::copy_out}}};

// Each column shows the last digit of the array that the stage is working on.
void PrintTimeline(const char* name, const v1::OverlapRun& run, double window_ms) {
  constexpr int kColumns = 80;
  std::cout << name << '\n';
  for (const StageRow& stage : kStages) {
    std::string line(kColumns, '.');
    for (int i = 0; i < run.arrays_size(); ++i) {
      const v1::Interval& time = (run.arrays(i).*stage.of)();
      if (time.start_ms() >= window_ms) break;
      const auto column = [&](double ms) {
        return static_cast<int>(std::clamp(ms / window_ms, 0.0, 1.0) * kColumns);
      };
      const int first = std::min(column(time.start_ms()), kColumns - 1);
      std::fill(line.begin() + first, line.begin() + std::max(first + 1, column(time.end_ms())),
                '0' + i % 10);
    }
    std::cout << absl::StrFormat("  %-9s %s\n", stage.name, line);
  }
}

void Print(const std::string& server, const Result& result) {
  const v1::OverlapRun& pipelined = result.pipelined();
  const int count = pipelined.arrays_size();
  std::cout << absl::StrFormat(
      "%d arrays of %s at depth %d%s\nEach takes %s to copy in, %s in the kernel and %s to copy "
      "out.\n\n",
      count, FormatBytes(result.array_bytes()), result.depth(),
      result.backend() == "cuda" ? "" : " (CPU backend: no figure describes a GPU)",
      FormatMs(result.copy_in_ms()), FormatMs(result.kernel_ms()), FormatMs(result.copy_out_ms()));
  const bool link_bound = result.both_ways_ms() >
                          std::max({result.copy_in_ms(), result.kernel_ms(), result.copy_out_ms()});
  const auto row = [&](const char* name, double ms) -> Row {
    return {name, FormatMs(ms), FormatMs(ms / count),
            absl::StrFormat("%.3fx", ms / result.ideal_ms())};
  };
  PrintTable({{"", "TOTAL", "PER ARRAY", "OF IDEAL"},
              row("serial", result.serial().total_ms()),
              row("pipelined", pipelined.total_ms()),
              row(link_bound ? "ideal (both copies)" : "ideal (slowest stage)", result.ideal_ms())},
             "lrrr");
  if (link_bound) {
    std::cout << absl::StrFormat(
        "\nThe two directions share %.1f GB/s. So a copy in and a copy out take %s side by side,\n"
        "which is longer than any stage alone and sets the pace.\n",
        Gbps(2 * result.array_bytes(), result.both_ways_ms()), FormatMs(result.both_ways_ms()));
  }

  const double window_ms = result.serial().arrays(std::min(count, 4) - 1).copy_out().end_ms();
  std::cout << "\nThe first " << FormatMs(window_ms) << ", by array number:\n";
  PrintTimeline("serial", result.serial(), window_ms);
  PrintTimeline("pipelined", pipelined, window_ms);
  std::cout << absl::StrFormat("\nThe first download began at %s; the last kernel ended at %s.\n",
                               FormatMs(pipelined.arrays(0).copy_out().start_ms()),
                               FormatMs(pipelined.arrays(count - 1).kernel().end_ms()));
  std::cout << "Measured on " << server << ".\n";
  if (result.disturbed()) {
    std::cout << "The daemon served other calls meanwhile, which may have disturbed the figures.\n";
  }
}

// Chrome's trace event format, which Perfetto opens: a process for each run, a thread for each
// stage.
Json ToTrace(const Result& result) {
  Json events = Json::array();
  const auto name = [&](const char* what, int run, size_t stage, const std::string& text) {
    events.push_back(
        {{"ph", "M"}, {"name", what}, {"pid", run}, {"tid", stage}, {"args", {{"name", text}}}});
  };
  for (const int run : {1, 2}) {
    name("process_name", run, 0,
         absl::StrCat(run == 1 ? "serial" : "pipelined", " on ", result.backend()));
    const auto& arrays = (run == 1 ? result.serial() : result.pipelined()).arrays();
    for (size_t stage = 0; stage < kStages.size(); ++stage) {
      const size_t thread = size_t{10} * run + stage;
      name("thread_name", run, thread, kStages[stage].name);
      for (int i = 0; i < arrays.size(); ++i) {
        const v1::Interval& time = (arrays[i].*kStages[stage].of)();
        // Rounding must not let an event run into the next: the viewer would drop one of them.
        const double end_ms =
            i + 1 < arrays.size()
                ? std::min(time.end_ms(), (arrays[i + 1].*kStages[stage].of)().start_ms() - 1e-5)
                : time.end_ms();
        events.push_back({{"ph", "X"},
                          {"name", absl::StrCat("array ", i)},
                          {"cat", kStages[stage].name},
                          {"pid", run},
                          {"tid", thread},
                          {"ts", 1e3 * time.start_ms()},
                          {"dur", 1e3 * std::max(0.0, end_ms - time.start_ms())}});
      }
    }
  }
  return {{"displayTimeUnit", "ms"}, {"traceEvents", std::move(events)}};
}

}  // namespace

absl::Status RunOverlap(const Shell& shell, const OverlapFlags& flags) {
  GF_RETURN_IF_ERROR(CheckSideFile(flags.trace));
  GF_ASSIGN_OR_RETURN(const Client client, shell.ConnectToHome());
  v1::MeasureOverlapRequest request;
  if (flags.arrays) request.set_arrays(*flags.arrays);
  if (flags.size) request.set_array_bytes(*flags.size);
  if (flags.kernel) request.set_kernel_ms(absl::ToDoubleMilliseconds(*flags.kernel));
  if (flags.depth) request.set_depth(*flags.depth);
  GF_ASSIGN_OR_RETURN(const Result result, client.MeasureOverlap(request, shell.call));
  if (result.serial().arrays().empty() ||
      result.serial().arrays_size() != result.pipelined().arrays_size()) {
    return absl::DataLossError("the daemon's timeline is incomplete");
  }
  if (shell.json) {
    Json json = {{"server", client.address()}};
    json.update(ToJson(result));
    PrintJson(json);
  } else {
    Print(client.address(), result);
  }
  if (!flags.trace.empty()) GF_RETURN_IF_ERROR(WriteFile(flags.trace, ToTrace(result).dump()));
  return result.verified() ? absl::OkStatus() : absl::DataLossError("an array came back wrong");
}

}  // namespace gpuferry::cli
