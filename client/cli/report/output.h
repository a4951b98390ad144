#pragma once

#include <iostream>
#include <string>
#include <vector>

#include "google/protobuf/message.h"
#include "nlohmann/json.hpp"

#include "gpuferry/buffer_info.h"
#include "gpuferry/options.h"

namespace gpuferry::cli {

using Json = nlohmann::ordered_json;

// Unlike protobuf's own JSON, this has every field, and 64-bit integers as numbers.
Json ToJson(const google::protobuf::Message& message);
Json ToJson(const ArraySpec& spec);
Json ToJson(const BufferInfo& buffer);
// Adds the report's fields to `json`.
Json WithReport(Json json, const Report& report);
void PrintJson(const Json& json);
// On standard error.
void Tell(absl::string_view note);

using Row = std::vector<std::string>;

// Prints aligned columns. `align` has an 'l' or an 'r' for each.
void PrintTable(const std::vector<Row>& rows, const std::string& align,
                std::ostream& out = std::cout);

}  // namespace gpuferry::cli
