#pragma once

#include <string>

#include "CLI/CLI.hpp"

namespace gpuferry::cli {

// A script that has `shell` (bash, zsh or fish) complete the commands and flags of `app`.
//
// A value completes to the members of its CLI::IsMember check. It completes to files if its type
// name has FILE in it, or if it is positional and its help mentions a file.
std::string CompletionScript(const CLI::App& app, const std::string& shell);

}  // namespace gpuferry::cli
