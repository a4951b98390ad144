#include "server/device/cuda/pcie_link.h"

#include <algorithm>
#include <array>
#include <fstream>

namespace gpuferry::server {
namespace {

// The file says "16.0 GT/s PCIe" or "Unknown".
uint32_t ReadGeneration(const std::filesystem::path& file) {
  constexpr std::array kRates = {2.5, 5.0, 8.0, 16.0, 32.0, 64.0, 128.0};
  double rate = 0;
  std::ifstream(file) >> rate;
  const auto* found = std::ranges::find(kRates, rate);
  return found == kRates.end() ? 0 : found - kRates.begin() + 1;
}

// Virtual machines report widths such as 63 and 255.
uint32_t ReadWidth(const std::filesystem::path& file) {
  uint32_t width = 0;
  std::ifstream(file) >> width;
  return width <= 32 ? width : 0;
}

// A virtual port can claim less than the link already does; that claim is ignored.
uint32_t Lesser(uint32_t gpu, uint32_t port, uint32_t current) {
  return port != 0 && port >= current ? std::min(gpu, port) : gpu;
}

}  // namespace

PcieLink ReadPcieLink(const std::filesystem::path& folder) {
  const std::filesystem::path port = folder / "..";
  PcieLink link = {.generation = ReadGeneration(folder / "current_link_speed"),
                   .width = ReadWidth(folder / "current_link_width")};
  link.max_generation = Lesser(ReadGeneration(folder / "max_link_speed"),
                               ReadGeneration(port / "max_link_speed"), link.generation);
  link.max_width =
      Lesser(ReadWidth(folder / "max_link_width"), ReadWidth(port / "max_link_width"), link.width);
  return link;
}

}  // namespace gpuferry::server
