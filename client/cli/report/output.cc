#include "client/cli/report/output.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "google/protobuf/descriptor.h"
#include "google/protobuf/reflection.h"

#include "gpuferry/wire/conversions.h"

namespace gpuferry::cli {
namespace {

// For the kinds of field that the protocol's replies use.
Json FieldToJson(const google::protobuf::Message& message,
                 const google::protobuf::FieldDescriptor* field) {
  using Field = google::protobuf::FieldDescriptor;
  const google::protobuf::Reflection& values = *message.GetReflection();
  if (field->is_repeated()) {
    Json list = Json::array();
    for (const auto& item : values.GetRepeatedFieldRef<google::protobuf::Message>(message, field))
      list.push_back(ToJson(item));
    return list;
  }
  if (field->has_presence() && !values.HasField(message, field)) return nullptr;
  switch (field->cpp_type()) {
    case Field::CPPTYPE_UINT32:
      return values.GetUInt32(message, field);
    case Field::CPPTYPE_UINT64:
      return values.GetUInt64(message, field);
    case Field::CPPTYPE_DOUBLE:
      return values.GetDouble(message, field);
    case Field::CPPTYPE_BOOL:
      return values.GetBool(message, field);
    case Field::CPPTYPE_STRING:
      return values.GetString(message, field);
    case Field::CPPTYPE_ENUM:
      return values.GetEnum(message, field)->name();
    case Field::CPPTYPE_MESSAGE:
      return ToJson(values.GetMessage(message, field));
    default:
      throw std::logic_error("no JSON for " + std::string(field->full_name()));
  }
}

}  // namespace

Json ToJson(const google::protobuf::Message& message) {
  Json json = Json::object();
  const google::protobuf::Descriptor& type = *message.GetDescriptor();
  for (int i = 0; i < type.field_count(); ++i) {
    json[std::string(type.field(i)->name())] = FieldToJson(message, type.field(i));
  }
  return json;
}

Json ToJson(const ArraySpec& spec) {
  return {{"dtype", NameOf(spec.dtype)}, {"shape", spec.shape}};
}

Json ToJson(const BufferInfo& buffer) {
  Json json = {{"id", buffer.id}};
  json.update(ToJson(buffer.spec));
  json["size_bytes"] = buffer.size_bytes;
  json["kind"] = NameOf(buffer.kind);
  json["expires_in_ms"] = absl::ToInt64Milliseconds(buffer.expires_in);
  return json;
}

Json WithReport(Json json, const Report& report) {
  json["transport"] = report.transport;
  json["fallback_reason"] = report.fallback_reason;
  json["carrier"] = report.carrier;
  json["carrier_reason"] = report.carrier_reason;
  json["stripes"] = report.stripes;
  json["timing"] = ToJson(ToProto(report.timing));
  return json;
}

void PrintJson(const Json& json) {
  // A file name need not be UTF-8.
  std::cout << json.dump(2, ' ', false, Json::error_handler_t::replace) << '\n';
}

void Tell(absl::string_view note) { std::cerr << absl::StrCat("gpuferry: ", note, "\n"); }

void PrintTable(const std::vector<Row>& rows, const std::string& align, std::ostream& out) {
  std::vector<size_t> widths(align.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += (align[i] == 'r' ? padding + row[i] : row[i] + padding) + "  ";
    }
    absl::StripTrailingAsciiWhitespace(&line);
    out << line << '\n';
  }
}

}  // namespace gpuferry::cli
