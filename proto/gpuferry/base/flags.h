#pragma once

// Kinds of command-line flag that the daemon and the CLI share.

#include <cstdlib>
#include <optional>
#include <string>
#include <type_traits>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"

#include "gpuferry/base/text.h"

namespace gpuferry {

inline std::string NotEmpty(const std::string& text) { return text.empty() ? "it is empty" : ""; }

// CLI11 reports usage errors by exception.
template <typename T>
T ValueOrUsageError(const std::string& flag, absl::StatusOr<T> value) {
  if (!value.ok()) throw CLI::ValidationError(flag, std::string(value.status().message()));
  return *std::move(value);
}

// `parse` turns the flag's text into a StatusOr of its value.
template <typename T, typename Parse>
CLI::Option* AddParsed(CLI::App& app, const std::string& flag, T& value, Parse parse,
                       const std::string& help) {
  return app.add_option_function<std::string>(
      flag, [=, &value](const std::string& text) { value = ValueOrUsageError(flag, parse(text)); },
      help);
}

// T is uint64_t, or an optional one.
template <typename T>
CLI::Option* AddSize(CLI::App& app, const std::string& flag, T& value, const std::string& help) {
  CLI::Option* option = AddParsed(app, flag, value, ParseBytes, help)->type_name("SIZE");
  if constexpr (std::is_integral_v<T>) option->default_str(FormatBytes(value));
  return option;
}

// T is absl::Duration, or an optional one.
template <typename T>
CLI::Option* AddDuration(CLI::App& app, const std::string& flag, T& value,
                         const std::string& help) {
  CLI::Option* option = AddParsed(app, flag, value, ParseDuration, help)->type_name("TIME");
  if constexpr (std::is_same_v<T, absl::Duration>) option->default_str(absl::FormatDuration(value));
  return option;
}

// An empty path is refused: an unset shell variable must not turn a protection off.
inline CLI::Option* AddFile(CLI::App& app, const std::string& flag, std::string& path,
                            const std::string& help) {
  return app.add_option(flag, path, help)->type_name("FILE")->check(NotEmpty);
}

// After parsing, sets an `option` that was not given from its variable: --foo-bar from
// PREFIX_FOO_BAR. CLI11's own way would skip a bad value without a word.
inline void SetFromEnvironment(CLI::Option& option, const std::string& prefix) {
  const std::string name =
      prefix + absl::AsciiStrToUpper(absl::StrReplaceAll(option.get_lnames().at(0), {{"-", "_"}}));
  const char* value = std::getenv(name.c_str());
  if (option.count() > 0 || value == nullptr) return;
  if (*value == 0) {
    if (option.get_type_name() == "FILE")
      throw CLI::ValidationError(name, "it is empty");  // See AddFile.
    return;
  }
  try {
    if (option.get_items_expected_max() > 1) option.delimiter(',');
    option.add_result(value)->run_callback();
  } catch (const CLI::ParseError& error) {
    throw CLI::ValidationError(name, error.what());
  }
}

// Returns an exit status if the program should end: 0 after help, 2 after a usage error.
inline std::optional<int> ParseCommandLine(CLI::App& app, int argc, char** argv) {
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return std::nullopt;
}

}  // namespace gpuferry
