#pragma once

#include <filesystem>

#include "server/device/device.h"

namespace gpuferry::server {

// Reads a PCI device's folder in sysfs. What cannot be read stays 0.
PcieLink ReadPcieLink(const std::filesystem::path& folder);

}  // namespace gpuferry::server
