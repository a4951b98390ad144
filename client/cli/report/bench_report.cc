#include "client/cli/report/bench_report.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

#include "client/cli/report/verdict.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry::cli {
namespace {

std::string FormatRate(double gbps) {
  return absl::StrFormat("%.*f", gbps < 1 ? 3 : gbps < 10 ? 2 : 1, gbps);
}

const char* DirectionOf(const EndToEnd& path) { return path.upload ? "upload" : "download"; }

// A CPU's figure must not pass for a GPU's.
std::string LinkName(const BenchReport& report) {
  return report.info.backend() == "cuda" ? "PCIe" : "CPU copy";
}

const v1::TransferResult* LinkResult(const BenchReport& report, const EndToEnd& path) {
  const auto size =
      std::ranges::find(report.sizes, path.size_bytes, &v1::MeasureTransfersResponse::size_bytes);
  if (size == report.sizes.end()) return nullptr;
  return FindPinned(*size, path.upload ? v1::DIRECTION_TO_DEVICE : v1::DIRECTION_FROM_DEVICE);
}

std::string BottleneckOf(const BenchReport& report, const EndToEnd& path) {
  const v1::TransferResult* link = LinkResult(report, path);
  return Bottleneck(path, LinkName(report),
                    link != nullptr ? std::optional(link->time().median_ms()) : std::nullopt);
}

// For people. The JSON has the path and the carrier apart.
std::string NameOf(const EndToEnd& path) { return path.path == "grpc" ? path.carrier : path.path; }

Measurement MeasurementOf(uint64_t size_bytes, const v1::TransferResult& result, const char* path) {
  return {size_bytes,
          DirectionName(result.direction()),
          path,
          FromProto(result.time()),
          result.gbps(),
          result.verified(),
          result.disturbed()};
}

std::vector<Measurement> WithChanges(std::vector<Measurement> all, const Baseline* baseline) {
  if (baseline == nullptr) return all;
  for (Measurement& one : all) {
    if (const auto old = baseline->speeds.find(one.key()); old != baseline->speeds.end())
      one.change_percent = 100 * (one.speed() / old->second - 1);
  }
  return all;
}

Json ListOf(const std::vector<Measurement>& measurements, bool with_change) {
  Json list = Json::array();
  for (const Measurement& one : measurements) {
    Json result = {
        {"size_bytes", one.size_bytes}, {"direction", one.direction}, {"path", one.path}};
    result.update(ToJson(ToProto(one.time)));
    result["gbps"] = one.gbps;
    result["verified"] = one.verified ? Json(*one.verified) : Json();
    result["disturbed"] = one.disturbed;
    if (with_change)
      result["change_percent"] = one.change_percent ? Json(*one.change_percent) : Json();
    list.push_back(std::move(result));
  }
  return list;
}

std::string CsvField(const Json& value) {
  if (!value.is_string()) return value.is_null() ? "" : value.dump();
  const auto& text = value.get_ref<const std::string&>();
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return '"' + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + '"';
}

}  // namespace

std::string Measurement::Figure() const {
  return gbps > 0 ? FormatRate(gbps) : FormatMs(time.median_ms);
}

std::string DirectionName(v1::Direction direction) {
  constexpr std::array kNames = {"unknown",    "to-device", "from-device",
                                 "round-trip", "both-ways", "device-to-device"};
  return kNames[v1::Direction_IsValid(direction) ? direction : 0];
}

std::vector<Measurement> MeasurementsOf(const v1::MeasureTransfersResponse& size) {
  std::vector<Measurement> measurements;
  for (const v1::TransferResult& result : size.results()) {
    const char* path = result.host_memory() == v1::HOST_MEMORY_PINNED     ? "pinned"
                       : result.host_memory() == v1::HOST_MEMORY_PAGEABLE ? "pageable"
                                                                          : "device";
    measurements.push_back(MeasurementOf(size.size_bytes(), result, path));
  }
  return measurements;
}

Row MeasurementHeading() {
  return {"SIZE", "DIRECTION", "MEMORY", "N", "MEAN", "MIN", "MEDIAN", "P99", "SPREAD", "GB/s"};
}

Row ToRow(const Measurement& measurement) {
  const Statistics& time = measurement.time;
  return {FormatBytes(measurement.size_bytes),
          measurement.direction,
          measurement.path,
          absl::StrCat(time.count),
          FormatMs(time.mean_ms),
          FormatMs(time.min_ms),
          FormatMs(time.median_ms),
          FormatMs(time.p99_ms),
          absl::StrFormat("%.1f%%", time.mean_ms > 0 ? 100 * time.stddev_ms / time.mean_ms : 0),
          measurement.gbps > 0 ? FormatRate(measurement.gbps) : "-"};
}

std::vector<Row> RowsOf(const std::vector<Measurement>& measurements) {
  std::vector<Row> rows = {MeasurementHeading()};
  std::ranges::transform(measurements, std::back_inserter(rows), ToRow);
  return rows;
}

std::string BenchReport::Title() const {
  return absl::StrCat(info.device().name(), " at ", server,
                      info.backend() == "cuda" ? "" : " (CPU backend: no figure describes a GPU)");
}

std::vector<Measurement> BenchReport::Measurements() const {
  std::vector<Measurement> all;
  for (const auto& size : sizes) std::ranges::move(MeasurementsOf(size), std::back_inserter(all));
  for (const EndToEnd& path : paths) {
    const auto add = [&](const std::string& name, const Statistics& time,
                         std::optional<bool> verified) {
      all.push_back({path.size_bytes, DirectionOf(path), name, time,
                     Gbps(path.size_bytes, time.median_ms), verified, path.disturbed});
    };
    add(path.path, path.total, true);  // MeasureEndToEnd fails on a mismatch.
    if (path.network) add(path.path + "-network", *path.network, std::nullopt);
    if (path.staging) add(path.path + "-staging", *path.staging, std::nullopt);
  }
  return WithChanges(std::move(all), baseline);
}

std::vector<Measurement> BenchReport::Probes() const {
  const auto size = std::ranges::find_if(sizes, &v1::MeasureTransfersResponse::has_probes);
  if (size == sizes.end()) return {};
  const auto of = [&](const v1::TransferResult& result, const char* path) {
    return MeasurementOf(size->size_bytes(), result, path);
  };
  const v1::LinkProbes& probes = size->probes();
  std::vector all = {of(probes.kernel_to_device(), "kernel"),
                     of(probes.kernel_from_device(), "kernel"),
                     of(probes.duplex_to_device(), "duplex"),
                     of(probes.duplex_from_device(), "duplex"), of(probes.host_read(), "kernel")};
  all.back().size_bytes = sizeof(uint32_t);
  all.back().direction = "host-read";
  return WithChanges(std::move(all), baseline);
}

std::vector<Measurement> BenchReport::Everything() const {
  std::vector<Measurement> all = Measurements();
  std::ranges::move(Probes(), std::back_inserter(all));
  std::ranges::move(WithChanges(together, baseline), std::back_inserter(all));
  return all;
}

std::string BenchReport::PathName(const Measurement& one) const {
  const auto remote = std::ranges::find(paths, "grpc", &EndToEnd::path);
  return remote == paths.end() ? one.path
                               : absl::StrReplaceAll(one.path, {{"grpc", NameOf(*remote)}});
}

std::vector<Row> BenchReport::ChangeTable() const {
  std::vector<Row> rows = {{"SIZE", "DIRECTION", "PATH", "BEFORE", "NOW", "SPEED"}};
  for (const Measurement& now : Everything()) {
    if (!now.change_percent) continue;
    Measurement before = now;
    before.gbps /= 1 + *now.change_percent / 100;
    before.time.median_ms *= 1 + *now.change_percent / 100;
    rows.push_back({FormatBytes(now.size_bytes), now.direction, PathName(now), before.Figure(),
                    now.Figure(), absl::StrFormat("%+.1f%%", *now.change_percent)});
  }
  return rows;
}

std::vector<Row> BenchReport::PathTable() const {
  std::vector<Row> rows = {{"SIZE", "DIRECTION", "PATH", "MEDIAN", "END TO END", "NETWORK",
                            "STAGING", LinkName(*this), "LIMITED BY"}};
  for (const EndToEnd& path : paths) {
    const auto rate = [&](const std::optional<Statistics>& time) {
      return time && time->median_ms > 0 ? FormatRate(Gbps(path.size_bytes, time->median_ms)) : "-";
    };
    const v1::TransferResult* link = LinkResult(*this, path);
    rows.push_back({FormatBytes(path.size_bytes), DirectionOf(path), NameOf(path),
                    FormatMs(path.total.median_ms), rate(path.total), rate(path.network),
                    rate(path.staging), link != nullptr ? FormatRate(link->gbps()) : "-",
                    BottleneckOf(*this, path)});
  }
  return rows;
}

std::vector<std::string> BenchReport::Conclusions() const {
  std::vector<std::string> sentences;
  for (const EndToEnd& path : paths) {
    if (path.size_bytes != std::ranges::max(paths, {}, &EndToEnd::size_bytes).size_bytes) continue;
    sentences.push_back(absl::StrFormat(
        "%s of %s over %s run at %s GB/s; the bottleneck is the %s.",
        path.upload ? "Uploads" : "Downloads", FormatBytes(path.size_bytes), NameOf(path),
        FormatRate(Gbps(path.size_bytes, path.total.median_ms)), BottleneckOf(*this, path)));
  }
  const std::vector<Measurement> all = Everything();
  if (std::ranges::any_of(all, &Measurement::disturbed)) {
    sentences.emplace_back(
        "The daemon served other calls meanwhile, which may have disturbed the figures.");
  }
  if (std::ranges::count(all, false, &Measurement::verified) > 0) {
    sentences.emplace_back("DATA MISMATCH: bytes changed on their way. Do not trust this device.");
  }
  return sentences;
}

Json BenchReport::ToJson() const {
  Json json = {{"server", server}, {"backend", info.backend()}, {"device", info.device().name()}};
  json["link"] =
      sizes.empty() || !sizes.back().has_link() ? Json() : cli::ToJson(sizes.back().link());
  json["carrier"] = paths.empty() ? Json() : Json(paths.back().carrier);
  json["time"] = absl::FormatTime("%FT%TZ", time, absl::UTCTimeZone());
  json["version"] = info.version();
  json["readings"] = info.has_readings() ? cli::ToJson(info.readings()) : Json();
  json["results"] = ListOf(Measurements(), baseline != nullptr);
  json["probes"] = ListOf(Probes(), baseline != nullptr);
  json["together"] = ListOf(WithChanges(together, baseline), baseline != nullptr);
  json["conclusions"] = Conclusions();
  json["error"] = status.ok() ? Json() : Json(status.message());
  return json;
}

// The fields of the JSON's results.
std::string ToCsv(const std::vector<BenchReport>& reports) {
  const bool with_change = std::ranges::any_of(reports, &BenchReport::baseline);
  std::string heading;
  std::string lines;
  for (const BenchReport& report : reports) {
    const Json record = report.ToJson();
    for (Json& result : ListOf(report.Everything(), with_change)) {
      for (const char* name : {"time", "version", "server", "device"}) result[name] = record[name];
      heading = "backend";
      lines += report.info.backend() == "cuda" ? "cuda" : "cpu";
      for (const auto& [name, value] : result.items()) {
        heading += "," + name;
        lines += "," + CsvField(value);
      }
      lines += '\n';
    }
  }
  return heading + '\n' + lines;
}

}  // namespace gpuferry::cli
