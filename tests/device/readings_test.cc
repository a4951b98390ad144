#include <filesystem>
#include <fstream>

#include "server/device/numa.h"
#include "server/engine/sensors.h"
#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

using testing::FieldsAre;
using testing::HasSubstr;
using testing::Optional;

TEST(Nvml, ReadsWhatTheLibraryHas) {
  const GpuReadings gpu = Nvml(FAKE_NVML).Read("whole");
  EXPECT_EQ(gpu.nvml_error, "");
  EXPECT_EQ(gpu.uuid, "GPU-1234");
  EXPECT_EQ(gpu.temperature_celsius, 91);
  EXPECT_EQ(gpu.power_watts, 123.5);
  EXPECT_THAT(gpu.throttling, Optional(FieldsAre(false, true, false, true)));
  EXPECT_EQ(gpu.corrected_ecc_errors, 7);
  EXPECT_EQ(gpu.uncorrected_ecc_errors, 0);
  EXPECT_EQ(gpu.other_processes, 2);
  EXPECT_EQ(gpu.other_memory_bytes, 23);
  EXPECT_FALSE(gpu.pcie_replays || gpu.remapped_rows);  // It lacks those functions.
}

TEST(Nvml, WhatIsUnknownIsAbsent) {
  Nvml nvml(FAKE_NVML);
  const GpuReadings gpu = nvml.Read("virtual");
  EXPECT_FALSE(gpu.temperature_celsius || gpu.power_watts || gpu.throttling ||
               gpu.uncorrected_ecc_errors || gpu.other_processes);
  EXPECT_EQ(nvml.Read("in a container").other_processes, 2);
  EXPECT_FALSE(nvml.Read("in a container").other_memory_bytes);
  EXPECT_FALSE(nvml.Read("blinkered").other_processes);
  EXPECT_EQ(nvml.Read("blinkered").other_memory_bytes, kGiB);
  EXPECT_THAT(nvml.Read("missing").nvml_error, HasSubstr("Not Found"));
  EXPECT_THAT(Nvml("libnothing.so").Read("whole").nvml_error, HasSubstr("cannot load"));
}

TEST(Sensors, AGpuThatHangsDoesNotTakeTheCallerAlong) {
  const DeviceInfo device = {.pci_address = "hanging", .numa_node = 1};
  Sensors sensors(device, 0, std::make_shared<Nvml>(FAKE_NVML));
  const GpuReadings first = sensors.Read().value_or(GpuReadings());
  EXPECT_THAT(first.nvml_error, HasSubstr("did not answer"));
  EXPECT_EQ(first.gpu_numa_node, 1);
  EXPECT_EQ(first.pool_numa_node, 0);
  // The same read goes on, and ends in time for this caller.
  EXPECT_EQ(sensors.Read().value_or(GpuReadings()).uuid, "GPU-1234");
}

class NumaTest : public testing::Test {
 protected:
  NumaTest() { std::filesystem::create_directory(folder_); }
  ~NumaTest() override { std::filesystem::remove_all(folder_); }

  const std::filesystem::path folder_ = testing::TempDir() + "/numa" + std::to_string(getpid());
};

TEST_F(NumaTest, ReadsWhatSysfsKnows) {
  EXPECT_FALSE(ReadNumaPlace(folder_));
  std::ofstream(folder_ / "numa_node") << "-1\n";
  EXPECT_FALSE(ReadNumaPlace(folder_));
  std::ofstream(folder_ / "numa_node") << "1\n";
  std::ofstream(folder_ / "local_cpulist") << "4-7,9,12-13\n";
  const NumaPlace place = ReadNumaPlace(folder_).value_or(NumaPlace());
  EXPECT_EQ(place.node, 1);
  EXPECT_EQ(CPU_COUNT(&place.cpus), 7);
  EXPECT_TRUE(CPU_ISSET(13, &place.cpus));
}

TEST_F(NumaTest, FindsTheNodeOfAMapping) {
  const std::vector<char> bytes(3);
  const auto start = [&](int i) { return reinterpret_cast<uintptr_t>(&bytes[i]); };
  std::ofstream(folder_ / "maps") << std::hex << start(0) << " default anon=9 N0=9\n"
                                  << start(1) << " default file=/dev/zero N0=12 N1=65524\n"
                                  << start(2) << " default\n";
  EXPECT_EQ(NumaNodeOf(bytes.data(), folder_ / "maps"), 0);
  EXPECT_EQ(NumaNodeOf(&bytes[1], folder_ / "maps"), 1);
  EXPECT_FALSE(NumaNodeOf(&bytes[2], folder_ / "maps"));
  EXPECT_FALSE(NumaNodeOf(bytes.data(), folder_ / "nothing"));
}

TEST(NumaAffinity, MovesTheThreadAndBringsItBack) {
  const auto usable = [] {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof(cpus), &cpus);
    return CPU_COUNT(&cpus);
  };
  const int before = usable();
  NumaPlace place;
  {
    const ScopedNumaAffinity out_of_reach(place);
    EXPECT_EQ(usable(), before);
  }
  const int here = sched_getcpu();
  CPU_SET(here, &place.cpus);
  {
    const ScopedNumaAffinity near(place);
    EXPECT_EQ(usable(), 1);
  }
  EXPECT_EQ(usable(), before);
}

}  // namespace
}  // namespace gpuferry::server
