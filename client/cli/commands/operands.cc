#include "client/cli/commands/operands.h"

#include <filesystem>
#include <iostream>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "client/cli/io/numbers.h"
#include "client/cli/report/output.h"
#include "client/cli/report/progress_bar.h"
#include "gpuferry/base/status_macros.h"

namespace gpuferry::cli {
namespace {

constexpr uint64_t kMaxPrintedValues = uint64_t{1} << 24;

absl::StatusOr<Report> Produce(const Shell& shell, const char* label, const Producer& produce,
                               const Output& out) {
  Report report;
  CallOptions options = shell.call;
  options.report = &report;
  GF_RETURN_IF_ERROR(produce(out, ProgressBar(label).Watch(options)));
  shell.NoteFallback(report);
  return report;
}

absl::Status PrintResult(const Shell& shell, const ArraySpec& spec, const char* label,
                         const Producer& produce) {
  if (spec.ElementCount() > kMaxPrintedValues) {
    return absl::OutOfRangeError(absl::StrCat("the result has ", spec.ElementCount(),
                                              " values, too many to print; save it with -o"));
  }
  GF_ASSIGN_OR_RETURN(const HostArray result, HostArray::Allocate(spec));
  GF_ASSIGN_OR_RETURN(const Report report, Produce(shell, label, produce, result.output()));
  if (shell.json) {
    Json json = ToJson(spec);
    json["values"] = ValuesToJson(result);
    PrintJson(WithReport(std::move(json), report));
  } else {
    PrintValues(result, std::cout);
  }
  return absl::OkStatus();
}

}  // namespace

Input InputOf(const Operand& operand) {
  const auto* host = std::get_if<HostArray>(&operand);
  return host != nullptr ? host->input() : Input(std::get<BufferInfo>(operand));
}

bool IsList(const std::string& text) {
  if (text.starts_with('@')) return false;
  // A plain number is never a file, but 2024_01 or "1 2" may be one.
  double number = 0;
  const bool plain = absl::SimpleAtod(text, &number) || absl::StrContains(text, ',');
  std::error_code error;
  const bool exists = std::filesystem::exists(text, error);
  if (ListText::Parse(text).ok()) return plain || !exists;
  // It is wrong either way. Choose the error that helps.
  if (exists || text == "-") return false;
  if (text.starts_with('[') || absl::StrContains(text, '\n')) return true;
  return !absl::StrContains(text, '/') &&
         (text.find_first_of(",;[") != std::string::npos ||
          text.find_first_not_of("0123456789+-.eE_* \t\u00a0\u2007\u2009\u202f\u2212") ==
              std::string::npos);
}

absl::StatusOr<Operand> LoadOperand(const Shell& shell, const Client& client,
                                    const std::string& text, const ReadOptions& read) {
  if (!text.starts_with('@')) return ReadArray(text, read);
  GF_ASSIGN_OR_RETURN(BufferInfo buffer, client.GetBuffer(text.substr(1), shell.call));
  if (read.dtype.value_or(buffer.spec.dtype) != buffer.spec.dtype) {
    return absl::InvalidArgumentError(absl::StrCat("the buffer holds ", NameOf(buffer.spec.dtype),
                                                   ", not ", NameOf(*read.dtype)));
  }
  return buffer;
}

absl::Status WriteResult(const Shell& shell, const OutputFlags& flags, const ArraySpec& spec,
                         const char* label, const Producer& produce) {
  if (flags.path == "-" && shell.json) {
    return absl::InvalidArgumentError("-o - and --json cannot both have standard output");
  }
  GF_ASSIGN_OR_RETURN(const ArrayWriter writer,
                      ArrayWriter::Create(flags.path, flags.format, spec));
  GF_ASSIGN_OR_RETURN(const Report report, Produce(shell, label, produce, writer.array));
  GF_RETURN_IF_ERROR(writer.file->Commit());
  if (shell.json) {
    Json json = ToJson(spec);
    json["path"] = flags.path;
    PrintJson(WithReport(std::move(json), report));
  }
  return absl::OkStatus();
}

absl::Status DeliverResult(const Shell& shell, const Client& client, const OutputFlags& flags,
                           const ArraySpec& spec, const char* label, const Producer& produce) {
  if (flags.keep) {
    GF_ASSIGN_OR_RETURN(Buffer buffer, client.CreatePendingBuffer(spec, shell.call));
    GF_ASSIGN_OR_RETURN(const Report report, Produce(shell, label, produce, buffer));
    return HandOver(shell, std::move(buffer), report);
  }
  if (flags.path.empty()) return PrintResult(shell, spec, label, produce);
  if (!flags.path.starts_with('@')) return WriteResult(shell, flags, spec, label, produce);
  GF_ASSIGN_OR_RETURN(const BufferInfo buffer, client.GetBuffer(flags.path.substr(1), shell.call));
  GF_ASSIGN_OR_RETURN(const Report report, Produce(shell, label, produce, buffer));
  if (shell.json) PrintJson(WithReport(ToJson(buffer), report));
  return absl::OkStatus();
}

absl::Status HandOver(const Shell& shell, Buffer buffer, const Report& report) {
  if (shell.json) {
    PrintJson(WithReport(ToJson(buffer.info()), report));
  } else {
    std::cout << buffer.id() << '\n';
  }
  if (!std::cout.flush())
    return absl::DataLossError("cannot print the id, so the buffer was freed");
  buffer.Release();
  return absl::OkStatus();
}

}  // namespace gpuferry::cli
