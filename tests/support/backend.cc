#include "tests/support/backend.h"

#include <cstdlib>

#include "absl/time/clock.h"

#include "gpuferry/timing.h"
#include "server/device/cpu/cpu_device.h"
#include "server/device/cuda/cuda_device.h"

namespace gpuferry {

bool Eventually(const std::function<bool()>& condition) {
  for (const Stopwatch watch; watch.elapsed() < absl::Seconds(10);) {
    if (condition()) return true;
    absl::SleepFor(absl::Milliseconds(1));
  }
  return false;
}

void BackendTest::SetUp() {
  if (backend() == "cpu") {
    device_ = server::OpenCpuDevice();
    return;
  }
  auto gpu = server::OpenCudaDevice(0);
  const char* required = std::getenv("GPUFERRY_REQUIRE_GPU");
  if (!gpu.ok() && (required == nullptr || std::string(required) != "1")) {
    GTEST_SKIP() << gpu.status().message();
  }
  ASSERT_OK(gpu);
  device_ = *std::move(gpu);
}

}  // namespace gpuferry
