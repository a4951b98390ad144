// The command line: flags, help and exit status.

#include <csignal>
#include <deque>
#include <functional>
#include <iostream>
#include <memory>

#include "CLI/CLI.hpp"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "client/cli/commands.h"
#include "client/cli/numbers.h"
#include "gpuferry/flags.h"
#include "gpuferry/transport.h"
#include "gpuferry/version.h"

namespace gpuferry::cli {
namespace {

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", kVersion);
    app_.require_subcommand(0, 1);
    app_.fallthrough();
    app_.get_formatter()->enable_footer_formatting(false);
    AddSharedFlags();
    AddInfo();
    AddFma();
    AddBufferCommands();
    app_.footer(
        "Examples:\n"
        "  gpuferry fma 1,2,3 4,5,6 7,8,9\n"
        "  gpuferry --server gpu1:7455 info\n"
        "  gpuferry upload --help");
  }

  int Run(int argc, char** argv) {
    std::deque<std::string> lists;  // CLI11 would take these for flags.
    for (char*& word : std::span(argv, argc)) {
      if (absl::StartsWithIgnoreCase(word, "-inf") || absl::StartsWithIgnoreCase(word, "-nan")) {
        word = lists.emplace_back(absl::StrCat("[", word, "]")).data();
      }
    }
    if (const auto exit_status = ParseCommandLine(app_, argc, argv)) return *exit_status;
    if (!chosen_) {
      std::cerr << app_.help();
      return 2;
    }
    if (timeout_) shell_.call.deadline = absl::Now() + *timeout_;
    shell_.call.stop = StartWatchdog(shell_.call.deadline);
    absl::Status status = chosen_();
    if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
    if (!status.ok()) std::cerr << "gpuferry: " << status.message() << '\n';
    return status.ok() ? 0 : 1;
  }

 private:
  // Adds a command whose flags go into the returned struct.
  template <typename Flags>
  std::pair<CLI::App&, Flags&> Add(const char* name, const char* summary, const char* examples,
                                   absl::Status (*run)(const Shell&, const Flags&)) {
    auto flags = std::make_shared<Flags>();
    return {Add(name, summary, examples, [this, flags, run] { return run(shell_, *flags); }),
            *flags};
  }

  CLI::App& Add(const char* name, const char* summary, const char* examples,
                const std::function<absl::Status()>& run) {
    return *app_.add_subcommand(name, summary)
                ->footer(std::string("Examples:\n") + examples +
                         "\n\n`gpuferry --help` lists the options that all commands take.")
                ->callback([this, run] { chosen_ = run; });
  }

  void AddSharedFlags() {
    const auto parse_address = [](const std::string& text) -> absl::StatusOr<std::string> {
      const absl::StatusOr<Address> address = Address::Parse(text);
      return address.ok() ? absl::StatusOr<std::string>(text) : address.status();
    };
    AddParsed(app_, "--server", shell_.client.address, parse_address,
              "The daemon [$GPUFERRY_SERVER, or 127.0.0.1:7455]")
        ->type_name("HOST:PORT|unix:PATH");
    app_.add_flag("--json", shell_.json, "Print the result as JSON");
    AddDuration(app_, "--timeout", timeout_, "Give up after this long, such as 30s");
    app_.add_option("--connections", shell_.client.connections, "The most connections to use")
        ->check(CLI::Range(1, 64).description(""))
        ->capture_default_str();
  }

  static void AddFormat(CLI::App& command, OutputFlags& flags, CLI::Option* output) {
    output->check([](const std::string& path) { return path.empty() ? "it is empty" : ""; });
    command
        .add_option("--format", flags.format, "The output's format [npy if named *.npy, or raw]")
        ->check(CLI::IsMember({"npy", "raw"}))
        ->needs(output);
  }

  static void AddResultFlags(CLI::App& command, OutputFlags& flags) {
    CLI::Option* output =
        command.add_option("-o,--output", flags.path, "Write the result to a file or a buffer")
            ->type_name("FILE|@ID");
    AddFormat(command, flags, output);
    command.add_flag("--keep", flags.keep, "Leave the result in a new buffer and print its id")
        ->excludes(output);
  }

  void AddInfo() {
    Add("info", "Show the device, its link, and the pool and memory in use",
        "  gpuferry info\n  gpuferry info --json", [this] { return RunInfo(shell_); });
  }

  void AddFma() {
    auto [command, flags] = Add("fma", "Compute A * B + C, rounded once",
                                "  gpuferry fma 1,2,3 4,5,6 7,8,9\n"
                                "  gpuferry fma a.npy b.npy c.npy -o out.npy\n"
                                "  gpuferry fma @$weights x.bin y.bin --dtype float32 --keep",
                                RunFma);
    for (int i = 0; i < 3; ++i) {
      command
          .add_option(std::string(1, static_cast<char>('A' + i)), flags.operands[i],
                      "A file, a list such as 1,2,3, or @BUFFER_ID")
          ->required();
    }
    AddResultFlags(command, flags.output);
    AddParsed(command, "--dtype", flags.dtype, ParseDtype,
              "Of raw files and lists [lists follow the other operands, or are float64]");
  }

  void AddBufferCommands() {
    auto [upload, up] = Add("upload", "Copy a file into a new buffer and print its id",
                            "  id=$(gpuferry upload weights.npy)\n"
                            "  gpuferry upload frame.bin --dtype uint8 --shape 1080,1920,3",
                            RunUpload);
    upload.add_option("FILE", up.path, "A .npy or raw file, or - for standard input")->required();
    CLI::Option* dtype =
        AddParsed(upload, "--dtype", up.read.dtype, ParseDtype, "Of a raw file, such as float32");
    AddParsed(upload, "--shape", up.read.shape, ParseShape, "Of a raw file [flat]");
    upload.add_flag("--raw", up.read.raw, "Take the file as raw even if it looks like .npy")
        ->needs(dtype);

    auto [download, down] = Add("download", "Copy a buffer into a file",
                                "  gpuferry download $id -o weights.npy\n"
                                "  gpuferry download $id -o - | sha256sum",
                                RunDownload);
    download.add_option("ID", down.id, "The buffer")->required();
    AddFormat(download, down.output,
              download.add_option("-o,--output", down.output.path, "Or - for standard output")
                  ->type_name("FILE")
                  ->required());

    Add("list", "List the buffers", "  gpuferry list", [this] { return RunList(shell_); });

    auto [free, ids] = Add("free", "Free buffers", "  gpuferry free $id", RunFree);
    free.add_option("ID", ids, "The buffers")->required();
  }

  CLI::App app_{"Moves arrays to a GPU that gpuferryd serves, and computes on them.", "gpuferry"};
  Shell shell_;
  std::optional<absl::Duration> timeout_;
  std::function<absl::Status()> chosen_;
};

}  // namespace
}  // namespace gpuferry::cli

int main(int argc, char** argv) try {
  gpuferry::TuneProcessForTransfers();
  // Makes these ordinary write errors, after which a command cleans up.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return gpuferry::cli::CommandLine().Run(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "gpuferry: " << error.what() << '\n';
  return 1;
}
