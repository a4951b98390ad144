#pragma once

// What `info` and `check` make of a GPU's readings.

#include <vector>

#include "client/cli/report/output.h"
#include "client/cli/report/verdict.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry::cli {

// A name and a text for each thing that is known.
std::vector<Row> DescribeReadings(const v1::GpuReadings& readings);

// Adds to the `findings` of a link's test what the readings before and after it show. If a rule of
// speed has failed, the last one that it adds names the likely cause.
void AddFindingsOf(const v1::GpuReadings& before, const v1::GpuReadings& after,
                   std::vector<Finding>& findings);

}  // namespace gpuferry::cli
