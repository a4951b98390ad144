#pragma once

// Kinds of command-line flag that the daemon and the CLI share.

#include <optional>
#include <string>
#include <type_traits>

#include "CLI/CLI.hpp"

#include "gpuferry/text.h"

namespace gpuferry {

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
