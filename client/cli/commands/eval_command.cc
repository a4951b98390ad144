#include <algorithm>
#include <deque>
#include <filesystem>
#include <iostream>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

#include "client/cli/commands/destination.h"
#include "client/cli/commands/eval_each.h"
#include "client/cli/commands/operands.h"
#include "client/cli/commands/program_text.h"
#include "client/cli/io/numbers.h"
#include "client/cli/report/progress_bar.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

// From --dtype. A lone number keeps its own, as a NumPy scalar does beside an array.
bool TakesDtype(const ListText& list) { return !list.shape.empty() && !list.names_dtype; }

bool MayTakeDtype(const std::string& word) {
  const std::string text = word.substr(word.find('=') + 1);
  if (!IsList(text)) return MayBeRaw(text);
  const absl::StatusOr<ListText> list = ListText::Parse(text);
  return list.ok() && TakesDtype(*list);
}

// For the operand `own`, or if that is null for the files of --each. Unless another operand may
// take --dtype, it can only be meant as a check of this one.
ReadOptions OptionsFor(const std::string* own, const EvalFlags& flags) {
  ReadOptions read = flags.read;
  if (!read.dtype) return read;
  for (const std::string& word : flags.operands)
    read.own_dtype_may_differ |= &word != own && MayTakeDtype(word);
  read.own_dtype_may_differ |= own != nullptr && !flags.each.empty();
  return read;
}

absl::StatusOr<HostArray> ToTypedArray(const ListText& list, std::optional<Dtype> flag) {
  if (flag && TakesDtype(list)) return ToArray(list, *flag);
  const Dtype inexact = list.AnyComplex() ? Dtype::kComplex128 : Dtype::kFloat64;
  const Dtype dtype = list.dtype.value_or(list.AllBools() ? Dtype::kBool : inexact);
  GF_RETURN_IF_ERROR(CheckIntegersFit(list, dtype));
  return ToArray(list, dtype);
}

absl::Status CheckApart(const std::vector<std::string>& paths) {
  std::set<std::filesystem::path> seen;
  for (const std::string& path : paths) {
    std::error_code error;
    const auto file = std::filesystem::weakly_canonical(std::filesystem::absolute(path), error);
    // Joining "" makes "out" and "out/" alike.
    if (!error && !std::filesystem::is_character_file(file, error) &&
        !seen.insert(file / "").second)
      return absl::InvalidArgumentError("two results would go to " + Quote(path, 200));
  }
  return absl::OkStatus();
}

absl::Status CheckFits(const ArraySpec& result, const Output& out) {
  if (out.spec == result) return absl::OkStatus();
  return absl::InvalidArgumentError(absl::StrCat("the result is ", result.ToString(),
                                                 " but the output is ", out.spec.ToString()));
}

absl::Status Stream(const Shell& shell, const Client& client, const EvalFlags& flags,
                    const Arguments& arguments, const ResultType& type) {
  if (flags.output.keep) {
    return Keep(shell, "eval", [&](const CallOptions& options) {
      return client.EvaluateToBuffer(flags.expression, arguments, options);
    });
  }
  GF_ASSIGN_OR_RETURN(const auto destination,
                      Destination::Open(shell, client, flags.OutputFor(0), type.spec));
  // Evaluate may cast to the output's dtype.
  if (type.reduces || destination.output().spec.shape != type.spec.shape)
    GF_RETURN_IF_ERROR(CheckFits(type.spec, destination.output()));
  return Deliver(shell, destination, "eval", [&](const Output& out, const CallOptions& options) {
    if (!type.reduces) return client.Evaluate(flags.expression, arguments, out, options);
    GF_ASSIGN_OR_RETURN(const Number number, client.Reduce(flags.expression, arguments, options));
    if (out.in_daemon)
      return client.UploadRange(number.bytes(), {out.buffer_id, out.spec, number.bytes().size()}, 0,
                                shell.call);
    std::ranges::copy(number.bytes(), out.bytes.begin());
    return absl::OkStatus();
  });
}

// Gives the JSON of each. Nothing is printed and no file appears until all have arrived.
absl::StatusOr<Json> DeliverAll(const Shell& shell, const Client& client, const EvalFlags& flags,
                                const std::vector<Buffer>& results) {
  GF_RETURN_IF_ERROR(CheckOutputCount(flags.paths, results.size()));
  std::vector<Destination> places;
  bool spaced = false;  // unless each result is one line
  for (const BufferInfo& result : results) {
    GF_ASSIGN_OR_RETURN(
        Destination place,
        Destination::Open(shell, client, flags.OutputFor(places.size()), result.spec));
    GF_RETURN_IF_ERROR(CheckFits(result.spec, place.output()));
    places.push_back(std::move(place));
    spaced |= result.spec.shape.size() > 1 || result.size_bytes == 0;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const auto* buffer = std::get_if<BufferInfo>(&places[i].place);
    GF_RETURN_IF_ERROR(buffer ? client.Copy(results[i], *buffer, shell.call)
                              : client.Download(results[i], places[i].output(),
                                                ProgressBar("download").Watch(shell.call)));
  }
  Json list = Json::array();
  for (const Destination& place : places) {
    if (spaced && !list.empty() && flags.paths.empty() && !shell.json) std::cout << '\n';
    GF_ASSIGN_OR_RETURN(list.emplace_back(), place.Finish(shell));
  }
  return list;
}

void PrintPlan(const std::vector<v1::PlanStep>& plan) {
  std::vector<Row> rows = {{"STATEMENT", "MOVES", "TIME", "KERNEL"}};
  for (const v1::PlanStep& step : plan) {
    rows.push_back({absl::StrCat(step.statement()), FormatBytes(step.moved_bytes()),
                    FormatMs(step.time_ms()), step.description()});
  }
  PrintTable(rows, "rrrl", std::cerr);
}

absl::Status RunWhole(const Shell& shell, const Client& client, const EvalFlags& flags,
                      const Arguments& arguments) {
  std::vector<v1::PlanStep> plan;
  absl::StatusOr<Results<Buffer>> results;
  const auto run = [&](CallOptions options) {
    if (flags.explain) options.plan = &plan;
    results = client.EvaluateProgramToBuffers(flags.expression, arguments, options);
    return results.status();
  };
  GF_ASSIGN_OR_RETURN(const Report report, Watch(shell, "eval", run));
  if (flags.explain && !shell.json) PrintPlan(plan);
  Json list = Json::array();
  if (flags.output.keep) {
    for (const Buffer& buffer : results->arrays) list.push_back(ToJson(buffer.info()));
  } else {
    GF_ASSIGN_OR_RETURN(list, DeliverAll(shell, client, flags, results->arrays));
  }
  Json json = WithReport(
      results->is_tuple ? Json{{"results", std::move(list)}} : std::move(list[0]), report);
  if (flags.explain) json["plan"] = Json::array();
  for (const v1::PlanStep& step : plan) json["plan"].push_back(ToJson(step));
  if (flags.output.keep) return HandOver(shell, results->arrays, json);
  if (shell.json) PrintJson(json);
  return absl::OkStatus();
}

absl::Status EvaluateOnce(const Shell& shell, const Client& client, const EvalFlags& flags,
                          const Arguments& arguments) {
  if (flags.explain) return RunWhole(shell, client, flags, arguments);
  const auto type = client.CheckExpression(flags.expression, arguments, shell.call);
  if (NeedsWholeArrays(type.status())) return RunWhole(shell, client, flags, arguments);
  GF_RETURN_IF_ERROR(type.status());
  GF_RETURN_IF_ERROR(CheckOutputCount(flags.paths, 1));
  return Stream(shell, client, flags, arguments, *type);
}

}  // namespace

absl::Status RunEval(const Shell& shell, const EvalFlags& given) {
  EvalFlags flags = given;
  if (!flags.file.empty()) {
    GF_ASSIGN_OR_RETURN(flags.expression, ReadProgram(flags.file));
  }
  GF_RETURN_IF_ERROR(CheckApart(flags.paths));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  std::deque<Operand> arrays;
  Arguments arguments;
  const auto bind = [&](const std::string& name, const std::string& text,
                        const ReadOptions& read) -> absl::Status {
    if (!IsList(text)) {
      GF_ASSIGN_OR_RETURN(arrays.emplace_back(), LoadOperand(shell, client, text, read));
    } else {
      GF_ASSIGN_OR_RETURN(const ListText list, ReadList(text));
      if (list.shape.empty() && !list.dtype) {
        GF_ASSIGN_OR_RETURN(Argument scalar, ToScalar(name, list.items[0]));
        arguments.push_back(std::move(scalar));
        return absl::OkStatus();
      }
      GF_ASSIGN_OR_RETURN(arrays.emplace_back(), ToTypedArray(list, flags.read.dtype));
    }
    arguments.emplace_back(name, InputOf(arrays.back()));
    return absl::OkStatus();
  };
  for (const std::string& word : flags.operands) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(word, absl::MaxSplits('=', 1));
    const auto& [name, text] = parts;
    GF_RETURN_IF_ERROR(
        Annotate(bind(name, text, OptionsFor(&word, flags)), "operand " + Quote(name)));
  }
  flags.read = OptionsFor(nullptr, flags);
  return PointAt(flags.each.empty() ? EvaluateOnce(shell, client, flags, arguments)
                                    : EvaluateEach(shell, client, flags, arguments),
                 flags.expression);
}

}  // namespace gpuferry::cli
