#include "client/cli/commands/destination.h"

#include <iostream>

#include "absl/strings/str_cat.h"

#include "client/cli/io/numbers.h"
#include "client/cli/report/progress_bar.h"
#include "gpuferry/base/status_macros.h"

namespace gpuferry::cli {
namespace {

constexpr uint64_t kMaxPrintedValues = uint64_t{1} << 24;

}  // namespace

absl::StatusOr<Destination> Destination::Open(const Shell& shell, const Client& client,
                                              const OutputFlags& flags, const ArraySpec& spec) {
  if (flags.path.starts_with('@')) {
    GF_ASSIGN_OR_RETURN(BufferInfo buffer, client.GetBuffer(flags.path.substr(1), shell.call));
    return Destination{std::move(buffer)};
  }
  if (!flags.path.empty()) return File(shell, flags, spec);
  if (spec.ElementCount() > kMaxPrintedValues) {
    return absl::OutOfRangeError(absl::StrCat("the result has ", spec.ElementCount(),
                                              " values, too many to print; save it with -o"));
  }
  GF_ASSIGN_OR_RETURN(HostArray array, HostArray::Allocate(spec));
  return Destination{std::move(array)};
}

absl::StatusOr<Destination> Destination::File(const Shell& shell, const OutputFlags& flags,
                                              const ArraySpec& spec) {
  if (flags.path == "-" && shell.json)
    return absl::InvalidArgumentError("-o - and --json cannot both have standard output");
  GF_ASSIGN_OR_RETURN(ArrayWriter writer, ArrayWriter::Create(flags.path, flags.format, spec));
  return Destination{std::move(writer), flags.path};
}

Output Destination::output() const {
  if (const auto* array = std::get_if<HostArray>(&place)) return array->output();
  if (const auto* writer = std::get_if<ArrayWriter>(&place)) return writer->array;
  return std::get<BufferInfo>(place);
}

absl::StatusOr<Json> Destination::Finish(const Shell& shell) const {
  if (const auto* buffer = std::get_if<BufferInfo>(&place)) return ToJson(*buffer);
  Json json = ToJson(output().spec);
  if (const auto* writer = std::get_if<ArrayWriter>(&place)) {
    GF_RETURN_IF_ERROR(writer->file->Commit());
    json["path"] = path;
  } else if (shell.json) {
    json["values"] = ValuesToJson(std::get<HostArray>(place));
  } else {
    PrintValues(std::get<HostArray>(place), std::cout);
  }
  return json;
}

absl::StatusOr<Report> Watch(const Shell& shell, const char* label, const Task& task) {
  Report report;
  CallOptions options = shell.call;
  options.report = &report;
  GF_RETURN_IF_ERROR(task(ProgressBar(label).Watch(options)));
  shell.NoteFallback(report);
  return report;
}

absl::Status Deliver(const Shell& shell, const Destination& destination, const char* label,
                     const Producer& produce) {
  GF_ASSIGN_OR_RETURN(const Report report,
                      Watch(shell, label, std::bind_front(produce, destination.output())));
  GF_ASSIGN_OR_RETURN(Json json, destination.Finish(shell));
  if (shell.json) PrintJson(WithReport(std::move(json), report));
  return absl::OkStatus();
}

absl::Status Keep(const Shell& shell, const char* label,
                  const std::function<absl::StatusOr<Buffer>(const CallOptions&)>& make) {
  absl::StatusOr<Buffer> buffer;
  const auto task = [&](const CallOptions& options) { return (buffer = make(options)).status(); };
  GF_ASSIGN_OR_RETURN(const Report report, Watch(shell, label, task));
  return HandOver(shell, {&*buffer, 1}, WithReport(ToJson(buffer->info()), report));
}

absl::Status HandOver(const Shell& shell, std::span<Buffer> buffers, const Json& json) {
  if (shell.json) {
    PrintJson(json);
  } else {
    for (const Buffer& buffer : buffers) std::cout << buffer.id() << '\n';
  }
  if (!std::cout.flush())
    return absl::DataLossError("cannot print the id, so the buffer was freed");
  for (Buffer& buffer : buffers) buffer.Release();
  return absl::OkStatus();
}

absl::Status CheckOutputCount(const std::vector<std::string>& paths, size_t results) {
  if (paths.empty() || paths.size() == results) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("give -o once for each result: the program has ",
                                                 results, ", not ", paths.size()));
}

}  // namespace gpuferry::cli
