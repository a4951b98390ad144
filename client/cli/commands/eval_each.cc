#include "client/cli/commands/eval_each.h"

#include <algorithm>
#include <climits>
#include <deque>
#include <filesystem>
#include <iostream>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "client/cli/commands/destination.h"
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
        Tell(absl::StrCat("skipped ", Quote(file, PATH_MAX), ": it is not a .npy file"));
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
absl::Status CheckOutputs(const std::vector<Series>& all, const EvalFlags& flags,
                          const fs::path& folder) {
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

bool HaveOneShape(const Arguments& arguments) {
  std::set<Shape> shapes = {{}};  // A 0-d array goes with any.
  for (const Argument& argument : arguments) {
    if (const auto* input = std::get_if<Input>(&argument.value)) shapes.insert(input->spec.shape);
  }
  return shapes.size() <= 2;
}

std::vector<Dtype> DtypesOf(const std::vector<HostArray>& arrays) {
  std::vector<Dtype> dtypes(arrays.size());
  std::ranges::transform(arrays, dtypes.begin(),
                         [](const auto& array) { return array.spec.dtype; });
  return dtypes;
}

// Streams the items, many at a time. From the first that needs whole arrays or has other dtypes,
// they go one by one.
class Batch {
 public:
  Batch(const Shell& shell, const Client& client, const EvalFlags& flags, const Arguments& fixed,
        std::vector<Series> all)
      : shell_(shell), client_(client), flags_(flags), fixed_(fixed), all_(std::move(all)) {}

  absl::Status Run() {
    options_.report = &report_;
    const std::vector<std::string>& files = all_[0].files;
    absl::Status status = Stream();
    while (status.ok() && done_ < files.size()) {
      const std::string item = absl::StrCat("item ", done_);
      status = Annotate(RunWhole(), item);
    }
    shell_.NoteFallback(report_);
    if (shell_.json) PrintJson({{"results", results_}});
    if (!absl::StartsWith(status.message(), "item ")) return status;
    return {status.code(), absl::StrCat(status.message(), " (at ",
                                        Quote(files[std::min(done_, files.size() - 1)], 200), ")")};
  }

 private:
  static absl::Status NeedFolder() {
    return absl::InvalidArgumentError("the results are arrays; name a folder for them with -o");
  }

  // Sets `next_`, unless the last item has been taken.
  absl::Status ReadNext() {
    const size_t index = done_ + open_.size();
    if (next_ || index == all_[0].files.size()) return absl::OkStatus();
    Item item;
    std::vector<HostArray>& arrays = open_.emplace_back();
    for (const Series& series : all_) {
      GF_ASSIGN_OR_RETURN(HostArray array, ReadArray(series.files[index], flags_.read));
      item.arrays.emplace_back(series.name, arrays.emplace_back(std::move(array)).input());
    }
    next_ = std::move(item);
    return absl::OkStatus();
  }

  Arguments NextArguments() const {
    Arguments arguments = fixed_;
    if (next_) arguments.insert(arguments.end(), next_->arrays.begin(), next_->arrays.end());
    return arguments;
  }

  absl::Status Stream() {
    GF_RETURN_IF_ERROR(Annotate(ReadNext(), "item 0"));
    const auto type = client_.CheckExpression(flags_.expression, NextArguments(), shell_.call);
    if (NeedsWholeArrays(type.status())) return absl::OkStatus();
    GF_RETURN_IF_ERROR(type.status());
    GF_RETURN_IF_ERROR(CheckOutputCount(flags_.paths, 1));
    if (!type->reduces && flags_.paths.empty()) return NeedFolder();
    const std::vector<Dtype> dtypes = DtypesOf(open_.back());
    const auto next = [&]() -> absl::StatusOr<std::optional<Item>> {
      GF_RETURN_IF_ERROR(ReadNext());
      if (!next_ || !HaveOneShape(NextArguments()) || DtypesOf(open_.back()) != dtypes)
        return std::nullopt;
      return std::exchange(next_, std::nullopt);
    };
    const auto deliver = [this](const ItemResult& result) {
      return Deliver({Input(result.spec, result.bytes)}, /*is_tuple=*/false);
    };
    return client_.Map(flags_.expression, fixed_, next, deliver, options_);
  }

  absl::Status RunWhole() {
    GF_RETURN_IF_ERROR(ReadNext());
    GF_ASSIGN_OR_RETURN(const Results<OwnedArray> results,
                        client_.EvaluateProgram(flags_.expression, NextArguments(), options_));
    next_.reset();
    GF_RETURN_IF_ERROR(CheckOutputCount(flags_.paths, results.arrays.size()));
    return Deliver({results.arrays.begin(), results.arrays.end()}, results.is_tuple);
  }

  absl::Status Deliver(const std::vector<Input>& results, bool is_tuple) {
    const std::string& input = all_[0].files[done_];
    const bool print = flags_.paths.empty();
    GF_ASSIGN_OR_RETURN(const Json list, print ? Print(results, input) : Save(results, input));
    const std::string key = absl::StrCat(print ? "value" : "path", is_tuple ? "s" : "");
    if (shell_.json) results_.push_back({{"input", input}, {key, is_tuple ? list : list[0]}});
    open_.pop_front();
    ++done_;
    return absl::OkStatus();
  }

  absl::StatusOr<Json> Print(const std::vector<Input>& results, const std::string& input) const {
    Json values = Json::array();
    std::string line;
    for (const Input& result : results) {
      if (!result.spec.shape.empty()) return NeedFolder();
      const Number number = Number::Read(result.spec.dtype, result.bytes.data());
      values.push_back(NumberToJson(number));
      line += FormatNumber(number) + '\t';
    }
    if (!shell_.json) std::cout << line << input << '\n';
    return values;
  }

  absl::StatusOr<Json> Save(const std::vector<Input>& results, const std::string& input) const {
    Json paths = Json::array();
    std::vector<ArrayWriter> writers;
    for (const Input& result : results) {
      const fs::path folder = flags_.paths[writers.size()];
      const std::string path = folder / fs::path(input).filename();
      if (done_ == 0) fs::create_directories(folder);
      GF_ASSIGN_OR_RETURN(ArrayWriter writer,
                          ArrayWriter::Create(path, flags_.output.format, result.spec));
      std::ranges::copy(result.bytes, writer.array.bytes.begin());
      writers.push_back(std::move(writer));
      paths.push_back(path);
    }
    for (const ArrayWriter& writer : writers) GF_RETURN_IF_ERROR(writer.file->Commit());
    return paths;
  }

  const Shell& shell_;
  const Client& client_;
  const EvalFlags& flags_;
  const Arguments& fixed_;
  const std::vector<Series> all_;
  CallOptions options_ = shell_.call;
  Report report_;
  std::deque<std::vector<HostArray>> open_;  // of the items that were read and are not done
  std::optional<Item> next_;                 // the last of those, if it has not been taken
  size_t done_ = 0;
  Json results_ = Json::array();
};

}  // namespace

absl::Status EvaluateEach(const Shell& shell, const Client& client, const EvalFlags& flags,
                          Arguments fixed) {
  const auto no_folder = [](const std::string& path) { return path == "-" || path[0] == '@'; };
  if (flags.output.keep || std::ranges::any_of(flags.paths, no_folder)) {
    return absl::InvalidArgumentError("with --each, results go into a folder");
  }
  std::vector<Series> all;
  for (const std::vector<std::string>& words : flags.each) {
    GF_ASSIGN_OR_RETURN(all.emplace_back(), Expand(words, flags.read));
    GF_RETURN_IF_ERROR(CheckPairing(all[0], all.back()));
  }
  for (const std::string& folder : flags.paths)
    GF_RETURN_IF_ERROR(CheckOutputs(all, flags, fs::absolute(folder)));
  std::deque<Buffer> uploaded;
  for (Argument& argument : fixed) {
    if (const auto* input = std::get_if<Input>(&argument.value);
        input != nullptr && !input->in_daemon && !input->spec.shape.empty()) {
      GF_ASSIGN_OR_RETURN(uploaded.emplace_back(), client.Upload(*input, shell.call));
      argument.value = Input(uploaded.back());
    }
  }
  return Batch(shell, client, flags, fixed, std::move(all)).Run();
}

}  // namespace gpuferry::cli
