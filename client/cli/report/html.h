#pragma once

// The parts that the pages of `bench` share. All but `html` arguments are plain text.

#include <string>
#include <vector>

#include "client/cli/report/output.h"

namespace gpuferry::cli {

std::string Escape(const std::string& text);
// Up to the end of the list of conclusions.
std::string PageStart(const char* heading, const std::string& title,
                      const std::vector<std::string>& conclusions);
// The first row is the heading.
std::string Table(const std::vector<Row>& rows);
// Folded away.
std::string Details(const std::string& summary, const std::string& html);

}  // namespace gpuferry::cli
