#include "client/cli/report/baseline.h"

#include <algorithm>
#include <cstring>

#include "client/cli/io/files.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

Baseline FromJson(const Json& record) {
  Baseline baseline = {record.at("server"), record.at("backend")};
  for (const Json& list : {record.at("results"), record.value("probes", Json::array()),
                           record.value("together", Json::array())}) {
    for (const Json& one : list) {
      const double gbps = one.at("gbps").is_null() ? 0 : one.at("gbps").get<double>();
      const double speed = SpeedOf(gbps, one.value("median_ms", 0.0));
      if (speed > 0)
        baseline.speeds[{one.at("size_bytes"), one.at("direction"), one.at("path")}] = speed;
    }
  }
  return baseline;
}

}  // namespace

absl::StatusOr<std::vector<Baseline>> ReadBaselines(const std::string& path) try {
  GF_ASSIGN_OR_RETURN(const Mapping file, ReadFile(path));
  const auto* text = reinterpret_cast<const char*>(file.bytes().data());
  const auto shallow = [](int depth, Json::parse_event_t, const Json&) { return depth < 16; };
  const Json json = Json::parse(text, text + file.bytes().size(), shallow);
  if (!json.contains("servers")) return std::vector{FromJson(json)};
  std::vector<Baseline> all;
  for (const Json& record : json.at("servers")) all.push_back(FromJson(record));
  return all;
} catch (const Json::exception& error) {
  return absl::InvalidArgumentError("the baseline " + Quote(path, 200) +
                                    " is not the output of `gpuferry bench --json` in UTF-8: " +
                                    Quote(std::strchr(error.what(), ' ') + 1, 200));
}

const Baseline* FindBaseline(const std::vector<Baseline>& all, const std::string& server,
                             const std::string& backend) {
  const auto found =
      all.size() == 1 ? all.begin() : std::ranges::find(all, server, &Baseline::server);
  return found != all.end() && found->backend == backend ? &*found : nullptr;
}

}  // namespace gpuferry::cli
