#include "client/cli/commands/eval_each.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <filesystem>
#include <iostream>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "client/cli/io/numbers.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

namespace fs = std::filesystem;

struct Series {
  std::string name;
  std::vector<std::string> files;
  bool one_folder = false;
};

// A folder stands for the arrays in it that are not hidden, by name.
absl::StatusOr<Series> Expand(const std::vector<std::string>& words, const ReadOptions& read) {
  if (words.size() < 2)
    return absl::InvalidArgumentError("--each takes a name, and then files or folders");
  Series series = {words[0]};
  for (const std::string& path : std::span(words).subspan(1)) {
    if (std::error_code error; !fs::is_directory(path, error)) {
      if (path.find('=') != std::string::npos && !fs::exists(path, error)) {
        return absl::InvalidArgumentError(Quote(path) + " is no file; put operands before --each");
      }
      series.files.push_back(path);
      continue;
    }
    series.one_folder = words.size() == 2;
    std::set<std::string> sorted;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (!entry.is_directory() && !entry.path().filename().string().starts_with('.'))
        sorted.insert(entry.path());
    }
    for (const std::string& file : sorted) {
      if (IsNoArrayFile(file, read)) {
        std::cerr << "gpuferry: skipped " << Quote(file, PATH_MAX) << ": it is not a .npy file\n";
      } else {
        series.files.push_back(file);
      }
    }
  }
  if (series.files.empty()) {
    return absl::InvalidArgumentError("there are no files for " + Quote(series.name) +
                                      "; write them with numpy.save, or give --dtype for raw ones");
  }
  return series;
}

absl::Status CheckPairing(const Series& first, const Series& other) {
  if (other.files.size() != first.files.size()) {
    return absl::InvalidArgumentError(absl::StrCat(Quote(first.name), " has ", first.files.size(),
                                                   " files, but ", Quote(other.name), " has ",
                                                   other.files.size()));
  }
  for (size_t i = 0; first.one_folder && other.one_folder && i < first.files.size(); ++i) {
    if (fs::path(first.files[i]).stem() == fs::path(other.files[i]).stem()) continue;
    return absl::InvalidArgumentError(absl::StrCat(
        Quote(first.files[i], 200), " would be paired with ", Quote(other.files[i], 200),
        "; if that is meant, list the files instead of their folders"));
  }
  return absl::OkStatus();
}

// Refuses before any work what would make one result replace another, or another item's input.
absl::Status CheckOutputs(const std::vector<Series>& all, const EvalFlags& flags) {
  const fs::path folder = fs::absolute(flags.output.path);
  std::set<fs::path> outputs;
  for (const std::string& file : all[0].files) {
    if (!outputs.insert(fs::weakly_canonical(folder / fs::path(file).filename())).second) {
      return absl::InvalidArgumentError("two results would be called " +
                                        Quote(fs::path(file).filename().string()));
    }
  }
  for (const std::string& operand : flags.operands) {
    const std::string file = operand.substr(operand.find('=') + 1);
    if (std::error_code error; outputs.contains(fs::canonical(file, error))) {
      return absl::InvalidArgumentError("a result would replace " + Quote(file, 200));
    }
  }
  for (const Series& series : all) {
    for (size_t i = 0; i < series.files.size(); ++i) {
      const fs::path input = fs::weakly_canonical(fs::absolute(series.files[i]));
      if (outputs.contains(input) &&
          input != fs::weakly_canonical(folder / fs::path(all[0].files[i]).filename())) {
        return absl::InvalidArgumentError("another item's result would replace " +
                                          Quote(series.files[i], 200));
      }
    }
  }
  return absl::OkStatus();
}

class Batch {
 public:
  Batch(const Shell& shell, const EvalFlags& flags, std::vector<Series> all)
      : shell_(shell), flags_(flags), all_(std::move(all)) {}

  absl::Status Run(const Client& client, const Arguments& fixed) {
    Report report;
    CallOptions options = shell_.call;
    options.report = &report;
    absl::Status status = client.Map(
        flags_.expression, fixed, [&] { return Next(client, fixed); },
        [this](const ItemResult& result) { return Deliver(result); }, options);
    shell_.NoteFallback(report);
    if (shell_.json) PrintJson({{"results", results_}});
    if (status.ok() || !absl::StartsWith(status.message(), "item ") || about_expression_)
      return status;
    return {
        status.code(),
        absl::StrCat(status.message(), " (at ",
                     Quote(all_[0].files[std::min(done_, all_[0].files.size() - 1)], 200), ")")};
  }

 private:
  absl::StatusOr<std::optional<Item>> Next(const Client& client, const Arguments& fixed) {
    if (read_ == all_[0].files.size()) return std::nullopt;
    Item item;
    std::vector<HostArray>& arrays = open_.emplace_back();
    for (const Series& series : all_) {
      GF_ASSIGN_OR_RETURN(HostArray array, ReadArray(series.files[read_], flags_.read));
      item.arrays.emplace_back(series.name, arrays.emplace_back(std::move(array)).input());
    }
    if (read_++ > 0) return item;
    Arguments arguments = fixed;
    arguments.insert(arguments.end(), item.arrays.begin(), item.arrays.end());
    const absl::StatusOr<ResultType> type =
        client.CheckExpression(flags_.expression, arguments, shell_.call);
    about_expression_ = absl::StartsWith(type.status().message(), "column ");
    GF_RETURN_IF_ERROR(type.status());
    if (!type->reduces && flags_.output.path.empty())
      return absl::InvalidArgumentError("the results are arrays; name a folder for them with -o");
    return item;
  }

  absl::Status Deliver(const ItemResult& result) {
    const std::string& input = all_[0].files[result.index];
    Json json = {{"input", input}};
    if (flags_.output.path.empty()) {
      json["value"] = NumberToJson(result.number());
      if (!shell_.json) std::cout << FormatNumber(result.number()) << '\t' << input << '\n';
    } else {
      const std::string path = fs::path(flags_.output.path) / fs::path(input).filename();
      if (result.index == 0) fs::create_directories(flags_.output.path);
      GF_ASSIGN_OR_RETURN(const ArrayWriter writer,
                          ArrayWriter::Create(path, flags_.output.format, result.spec));
      std::ranges::copy(result.bytes, writer.array.bytes.begin());
      GF_RETURN_IF_ERROR(writer.file->Commit());
      json["path"] = path;
    }
    if (shell_.json) results_.push_back(std::move(json));
    open_.pop_front();
    ++done_;
    return absl::OkStatus();
  }

  const Shell& shell_;
  const EvalFlags& flags_;
  const std::vector<Series> all_;
  std::deque<std::vector<HostArray>> open_;  // of the items under way
  size_t read_ = 0;
  size_t done_ = 0;
  bool about_expression_ = false;
  Json results_ = Json::array();
};

}  // namespace

absl::Status EvaluateEach(const Shell& shell, const Client& client, const EvalFlags& flags,
                          Arguments fixed) {
  if (flags.output.keep || flags.output.path == "-" || flags.output.path.starts_with('@')) {
    return absl::InvalidArgumentError("with --each, results go into a folder");
  }
  std::vector<Series> all;
  for (const std::vector<std::string>& words : flags.each) {
    GF_ASSIGN_OR_RETURN(all.emplace_back(), Expand(words, flags.read));
    GF_RETURN_IF_ERROR(CheckPairing(all[0], all.back()));
  }
  if (!flags.output.path.empty()) GF_RETURN_IF_ERROR(CheckOutputs(all, flags));
  std::deque<Buffer> uploaded;
  for (Argument& argument : fixed) {
    if (const auto* input = std::get_if<Input>(&argument.value);
        input != nullptr && !input->in_daemon && !input->spec.shape.empty()) {
      GF_ASSIGN_OR_RETURN(uploaded.emplace_back(), client.Upload(*input, shell.call));
      argument.value = Input(uploaded.back());
    }
  }
  return Batch(shell, flags, std::move(all)).Run(client, fixed);
}

}  // namespace gpuferry::cli
