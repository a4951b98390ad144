// The command line: flags, help and exit status.

#include <cmath>
#include <csignal>
#include <deque>
#include <functional>
#include <iostream>
#include <memory>

#include "CLI/CLI.hpp"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"

#include "client/cli/commands/commands.h"
#include "client/cli/commands/operands.h"
#include "client/cli/completion.h"
#include "client/cli/io/numbers.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/flags.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/version.h"
#include "gpuferry/wire/address.h"
#include "gpuferry/wire/transport.h"

namespace gpuferry::cli {
namespace {

absl::StatusOr<std::vector<uint64_t>> ParseSizes(const std::string& text) {
  std::vector<uint64_t> sizes;
  for (const std::string& item : std::vector<std::string>(absl::StrSplit(text, ','))) {
    GF_ASSIGN_OR_RETURN(sizes.emplace_back(), ParseBytes(item));
  }
  return sizes;
}

absl::StatusOr<std::pair<uint64_t, uint64_t>> ParseSweep(const std::string& text) {
  const std::pair<std::string, std::string> ends = absl::StrSplit(text, absl::MaxSplits("..", 1));
  const absl::StatusOr<uint64_t> first = ParseBytes(ends.first);
  const absl::StatusOr<uint64_t> last = ParseBytes(ends.second);
  if (first.ok() && last.ok() && *first > 0 && *first <= *last && *last <= kMaxBenchmarkBytes)
    return std::pair(*first, *last);
  return absl::InvalidArgumentError("write it like 4KiB..256MiB, rising, from 1 byte to 4 GiB");
}

absl::StatusOr<double> ParseRate(const std::string& text) {
  if (double rate = 0; absl::SimpleAtod(text, &rate) && rate > 0 && std::isfinite(rate))
    return rate;
  return absl::InvalidArgumentError(Quote(text) + " is not a positive number");
}

absl::StatusOr<double> ParsePercent(const std::string& text) {
  if (double percent = 0;
      absl::SimpleAtod(absl::StripSuffix(text, "%"), &percent) && percent >= 0 && percent < 100)
    return percent;
  return absl::InvalidArgumentError(Quote(text) + " is not a percentage from 0 to below 100");
}

absl::StatusOr<absl::Duration> ParseRetryTime(const std::string& text) {
  return text == "0" || text == "0s" ? absl::ZeroDuration() : ParseDuration(text);
}

// With -f, the word in the place of the program is an operand.
void SettleEval(EvalFlags& flags) {
  if (flags.file.empty() && flags.expression.empty()) throw CLI::RequiredError("PROGRAM or -f");
  if (!flags.file.empty() && !flags.expression.empty())
    flags.operands.insert(flags.operands.begin(), std::exchange(flags.expression, {}));
  for (const std::string& word : flags.operands) {
    if (absl::StrContains(word, '=')) continue;
    throw CLI::ValidationError(
        "OPERANDS", Quote(word) + " has no =; write NAME=VALUE, and quote a list that has spaces");
  }
}

// Newer versions of CLI11 would reflow the examples.
void KeepFooterLines(auto& formatter) {
  if constexpr (requires { formatter.enable_footer_formatting(false); }) {
    formatter.enable_footer_formatting(false);
  }
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", kVersion);
    app_.require_subcommand(0, 1);
    app_.fallthrough();
    KeepFooterLines(*app_.get_formatter());
    AddSharedFlags();
    AddInfo();
    AddFma();
    AddEval();
    AddBufferCommands();
    AddBench();
    AddOverlap();
    AddCheck();
    AddIdentityCommands();
    AddCompletion();
    app_.footer(
        "All but --server and --json have a variable like GPUFERRY_CLIENT_TLS_CA for --tls-ca.\n\n"
        "Examples:\n"
        "  gpuferry fma 1,2,3 4,5,6 7,8,9\n"
        "  gpuferry --server gpu1:7455 info\n"
        "  gpuferry upload --help");
  }

  int Run(int argc, char** argv) {
    // Without a space in front, CLI11 would take -inf for a flag, and unescape [[11]] to [1].
    std::deque<std::string> lists;
    for (char*& word : std::span(argv, argc)) {
      const bool misread = absl::StartsWithIgnoreCase(word, "-inf") ||
                           absl::StartsWithIgnoreCase(word, "-nan") || absl::StartsWith(word, "[[");
      if (misread && IsList(word)) word = lists.emplace_back(absl::StrCat(" ", word)).data();
    }
    if (const auto exit_status = ParseCommandLine(app_, argc, argv)) return *exit_status;
    if (!chosen_) {
      std::cerr << app_.help();
      return 2;
    }
    // `check` gives each server the whole timeout, so that a dead one cannot fail the next.
    if (shell_.timeout && !app_.got_subcommand("check")) {
      shell_.call.deadline = absl::Now() + *shell_.timeout;
    }
    shell_.call.stop = StartWatchdog(shell_.call.deadline);
    KeepGrpcUntilExit();
    absl::Status status = chosen_();
    if (!std::cout.flush()) status.Update(absl::DataLossError("cannot write to standard output"));
    if (!status.ok()) Tell(status.message());
    return status.ok() ? 0 : 1;
  }

 private:
  // Adds a command whose flags go into the returned struct. `settle` may throw a usage error.
  template <typename Flags>
  std::pair<CLI::App&, Flags&> Add(const char* name, const char* summary, const char* examples,
                                   absl::Status (*run)(const Shell&, const Flags&),
                                   void (*settle)(Flags&) = nullptr) {
    auto flags = std::make_shared<Flags>();
    CLI::App& command = Add(name, summary, examples, nullptr);
    command.callback([this, flags, run, settle] {
      if (settle != nullptr) settle(*flags);
      chosen_ = [this, flags, run] { return run(shell_, *flags); };
    });
    return {command, *flags};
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
      const auto address = Address::ParseList(text);
      return address.ok() ? absl::StatusOr<std::string>(text) : address.status();
    };
    AddParsed(app_, "--server", shell_.client.address, parse_address,
              "The daemon, or several with commas [$GPUFERRY_SERVER, or 127.0.0.1:7455]")
        ->type_name("HOST:PORT|unix:PATH");
    app_.add_option_function<std::string>(
            "--transport",
            [this](const std::string& name) {
              shell_.client.transport = name == "grpc"     ? Transport::kGrpc
                                        : name == "direct" ? Transport::kDirect
                                        : name == "shared" ? Transport::kShared
                                                           : Transport::kAuto;
            },
            "auto takes the first that works of shared memory, direct connections and gRPC [auto]")
        ->check(CLI::IsMember({"auto", "direct", "grpc", "shared"}));
    app_.add_flag("--json", shell_.json, "Print the result as JSON");
    AddDuration(app_, "--timeout", shell_.timeout, "Give up after this long, such as 30s");
    app_.add_option("--connections", shell_.client.connections, "The most connections to use")
        ->check(CLI::Range(1, 64).description(""))
        ->capture_default_str();
    AddParsed(app_, "--retry-time", shell_.client.retry_time, ParseRetryTime,
              "How long to retry what is safe to repeat; 0 for never")
        ->type_name("TIME")
        ->default_str(absl::FormatDuration(shell_.client.retry_time));
    AddParsed(app_, "--buffer-ttl", shell_.client.buffer_ttl, ParseDuration,
              "Keep new buffers for this long when idle, such as 8h [the daemon's TTL]")
        ->type_name("TIME");

    ClientSecurity& security = shell_.client.security;
    AddFile(app_, "--tls-ca", security.tls_ca, "Use TLS, and trust daemons that this CA signed");
    AddFile(app_, "--tls-cert", security.tls_cert, "This client's certificate");
    AddFile(app_, "--tls-key", security.tls_key, "Its private key");
    app_.add_option("--tls-server-name", security.tls_server_name,
                    "The name in the daemon's certificate [its host]")
        ->type_name("NAME");
    AddFile(app_, "--token-file", security.token_file, "Send the token in this file");
    app_.add_flag("--insecure", security.insecure, "Send it over a network even without TLS");

    app_.callback([this] {
      // The library reads the variables of the others.
      for (const char* flag : {"--transport", "--timeout", "--connections", "--retry-time"}) {
        SetFromEnvironment(*app_.get_option(flag), "GPUFERRY_CLIENT_");
      }
      if (shell_.json && app_.get_subcommand("bench")->count("--csv") > 0)
        throw CLI::ExcludesError("--csv", "--json");
    });
  }

  static void AddFormat(CLI::App& command, OutputFlags& flags, CLI::Option* output) {
    output->check(NotEmpty);
    command
        .add_option("--format", flags.format, "The output's format [npy if named *.npy, or raw]")
        ->check(CLI::IsMember({"npy", "raw"}))
        ->needs(output);
  }

  static void AddReadFlags(CLI::App& command, ReadOptions& read, const char* dtype_help) {
    CLI::Option* dtype = AddParsed(command, "--dtype", read.dtype, ParseDtype, dtype_help);
    command
        .add_flag("--raw", read.raw, "Take each input file as raw whatever its name and content")
        ->needs(dtype);
  }

  static void AddResultFlags(CLI::App& command, OutputFlags& flags, auto& path, const char* help) {
    CLI::Option* output = command.add_option("-o,--output", path, help)
                              ->type_name("FILE|@ID")
                              ->allow_extra_args(false);
    AddFormat(command, flags, output);
    command.add_flag("--keep", flags.keep, "Leave the result in a new buffer and print its id")
        ->excludes(output);
  }

  void AddInfo() {
    Add("info", "Show the device, its state and link, and the memory in use",
        "  gpuferry info\n  gpuferry info --json", [this] { return RunInfo(shell_); });
    Add("health", "Succeed if the daemon is serving; needs no token",
        "  gpuferry --server 127.0.0.1:7456 health", [this] { return RunHealth(shell_); });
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
                      "A file, a number, a list such as 1,2,3, or @BUFFER_ID")
          ->required();
    }
    AddResultFlags(command, flags.output, flags.output.path,
                   "Write the result to a file or a buffer");
    AddReadFlags(command, flags.read,
                 "Of raw files and lists [lists follow the other operands, or are float64]");
  }

  void AddEval() {
    auto [command, flags] =
        Add("eval", "Run an array program, written as in NumPy",
            "  gpuferry eval 'where(x > 1, x * k, 0)' x=1,2,3 k=2.5\n"
            "  gpuferry eval 'm = mean(x, axis=0); m, x - m' x=@$id -o m.npy -o centred.npy\n"
            "  gpuferry eval -f solve.py a=a.npy b=b.npy --explain\n"
            "  gpuferry eval 'sqrt(x) * w' w=w.npy --each x frames/ -o results/\n"
            "  gpuferry eval -- '-x' x=1,2,3",
            RunEval, SettleEval);
    command.add_option("PROGRAM", flags.expression, "It ends in an expression or a tuple");
    command.add_option("OPERANDS", flags.operands,
                       "NAME=VALUE: a file, @BUFFER_ID, a list or one number");
    command
        .add_option("-f,--file", flags.file,
                    "Read the program from a file, or - for standard input")
        ->type_name("FILE")
        ->check(NotEmpty);
    CLI::Option* each = command
                            .add_option("--each", flags.each,
                                        "Run once for each file, as NAME. -o is then a folder")
                            ->type_name("NAME FILE|FOLDER");
    command.add_flag("--explain", flags.explain, "Show the kernels, with their bytes and times")
        ->excludes(each);
    AddResultFlags(command, flags.output, flags.paths,
                   "Write to a file or a buffer; once for each result");
    AddReadFlags(command, flags.read, "Of all arrays; raw files need it [lists are float64]");
  }

  void AddBufferCommands() {
    auto [upload, up] = Add("upload", "Copy a file into a new buffer and print its id",
                            "  id=$(gpuferry upload weights.npy)\n"
                            "  gpuferry upload frame.bin --dtype uint8 --shape 1080,1920,3",
                            RunUpload);
    upload.add_option("FILE", up.path, "A .npy or raw file, or - for standard input")->required();
    AddReadFlags(upload, up.read, "Of a raw file, such as float32");
    AddParsed(upload, "--shape", up.read.shape, ParseShape, "Of a raw file [flat]");
    upload.add_option("--kind", up.kind, "On the GPU, or pinned in the daemon [device]")
        ->check(CLI::IsMember({"device", "host"}));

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

  void AddBench() {
    auto [command, flags] =
        Add("bench", "Time transfers and name the bottleneck",
            "  gpuferry bench --html report.html\n"
            "  gpuferry bench --size 256MiB --memory pinned --direction to-device\n"
            "  gpuferry bench gpu1:7455 gpu1:7456 gpu2:7455 --together\n"
            "  gpuferry bench --baseline old.json --max-regression 10",
            RunBench);
    command
        .add_option("SERVER", flags.servers,
                    "The daemon; or several, for a row each [the home daemon of --server]")
        ->check(NotEmpty);
    CLI::Option* size =
        AddParsed(command, "--size", flags.sizes, ParseSizes, "One size, or several")
            ->type_name("SIZE,...");
    AddParsed(command, "--sweep", flags.sweep, ParseSweep, "Sizes in steps of 4 [4KiB..256MiB]")
        ->type_name("SIZE..SIZE")
        ->excludes(size);
    command.add_option("--direction", flags.directions, "Of the daemon's copies [all]")
        ->delimiter(',')
        ->check(CLI::IsMember(
            {"to-device", "from-device", "round-trip", "both-ways", "device-to-device"}));
    command.add_option("--memory", flags.memory, "The daemon's host memory [both]")
        ->check(CLI::IsMember({"pinned", "pageable"}));
    command.add_option("--iterations", flags.iterations, "Timed runs [100; fewer in a sweep]");
    command.add_option("--warmup", flags.warmup, "Untimed runs before them [3; 1 in a sweep]");
    command.add_flag("--daemon-only", flags.daemon_only,
                     "Leave out the transfers from this client");
    command.add_flag("--csv", flags.csv, "Print the results as CSV");
    command.add_option("--html", flags.html, "Also write a page with charts")->type_name("FILE");
    command.add_flag("--together", flags.together, "Also run each host's daemons at the same time");
    CLI::Option* baseline = AddFile(command, "--baseline", flags.baseline,
                                    "Show the change since this output of --json");
    AddParsed(command, "--max-regression", flags.max_regression, ParsePercent,
              "Fail if anything is slower than there by more than this")
        ->type_name("PERCENT")
        ->needs(baseline);
  }

  void AddOverlap() {
    auto [command, flags] =
        Add("overlap", "Show how copies overlap a kernel",
            "  gpuferry overlap\n"
            "  gpuferry overlap --arrays 500 --size 300MiB --kernel 8ms --trace run.json",
            RunOverlap);
    command.add_option("--arrays", flags.arrays, "How many [32]");
    AddSize(command, "--size", flags.size, "Of each array [64MiB]");
    AddDuration(command, "--kernel", flags.kernel, "How long the kernel runs on each [2ms]");
    command.add_option("--depth", flags.depth, "Arrays in flight at a time [4]");
    command.add_option("--trace", flags.trace, "Also write a trace for Perfetto")
        ->type_name("FILE");
  }

  void AddCheck() {
    auto [command, flags] = Add("check", "Judge each server's GPU and link, and name likely causes",
                                "  gpuferry check\n"
                                "  gpuferry check gpu1:7455 gpu2:7455 --min-gbps 20",
                                RunCheck);
    command.add_option("SERVER", flags.servers, "The daemons [that of --server]")->check(NotEmpty);
    command.add_flag("--strict", flags.strict, "Also fail if a rule is unknown");
    AddParsed(command, "--min-gbps", flags.min_gbps, ParseRate, "Also fail below this, either way")
        ->type_name("GB/S");
  }

  void AddIdentityCommands() {
    Add("usage", "Show what you hold; or for an admin, what each identity holds",
        "  gpuferry usage\n  gpuferry usage --json", [this] { return RunUsage(shell_); });
    auto [evict, name] = Add("evict", "End an identity's calls and free its arrays; for admins",
                             "  gpuferry evict alice", RunEvict);
    evict.add_option("NAME", name, "As `usage` shows it")->required();
  }

  void AddCompletion() {
    auto name = std::make_shared<std::string>();
    Add("completion", "Print a script that completes these commands in a shell",
        "  source <(gpuferry completion bash)\n"
        "  gpuferry completion fish | source",
        [this, name] {
          std::cout << CompletionScript(app_, *name);
          return absl::OkStatus();
        })
        .add_option("SHELL", *name, "Which shell")
        ->check(CLI::IsMember({"bash", "zsh", "fish"}))
        ->required();
  }

  CLI::App app_{"Moves arrays to a GPU that gpuferryd serves, and computes on them.", "gpuferry"};
  Shell shell_;
  std::function<absl::Status()> chosen_;
};

}  // namespace
}  // namespace gpuferry::cli

int main(int argc, char** argv) try {
  gpuferry::TuneProcessForTransfers();
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // It would log what the error says anyway.
  // Makes these ordinary write errors, after which a command cleans up.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return gpuferry::cli::CommandLine().Run(argc, argv);
} catch (const std::exception& error) {
  gpuferry::cli::Tell(error.what());
  return 1;
}
