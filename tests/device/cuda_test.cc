#include <filesystem>
#include <fstream>
#include <thread>

#include "server/device/cuda/cuda_device.h"
#include "server/device/cuda/diagnosis.h"
#include "server/device/cuda/pcie_link.h"
#include "tests/support/backend.h"

namespace gpuferry::server {
namespace {

constexpr auto kUnusable = absl::StatusCode::kFailedPrecondition;

TEST(Diagnosis, TellsTheCausesApart) {
  constexpr int kInsufficientDriver = 35;
  constexpr int kNoDevice = 100;
  EXPECT_TRUE(Fails(DiagnoseDriver(0, kInsufficientDriver, 0, 0), kUnusable, "no NVIDIA driver"));
  EXPECT_TRUE(Fails(DiagnoseDriver(12040, kInsufficientDriver, 0, 0), kUnusable, "CUDA 12.4"));
  EXPECT_TRUE(Fails(DiagnoseDriver(13000, kNoDevice, 0, 0), kUnusable, "sees no GPU"));
  EXPECT_TRUE(Fails(DiagnoseDriver(13000, 0, 2, 2), absl::StatusCode::kInvalidArgument, "0 to 1"));
  EXPECT_OK(DiagnoseDriver(13010, 0, 2, 1));
  EXPECT_TRUE(Fails(DiagnoseArchitecture("V100", 7, 0), kUnusable, "Turing"));
  EXPECT_OK(DiagnoseArchitecture("T4", 7, 5));
}

TEST(Diagnosis, KnowsTheStickyErrors) {
  for (const int error : {700, 702, 710, 714, 715, 716, 717, 718, 719}) {
    EXPECT_TRUE(IsStickyCudaError(error)) << error;
  }
  for (const int error : {0, 1, 2, 600, 701}) EXPECT_FALSE(IsStickyCudaError(error)) << error;
}

TEST(Diagnosis, ARefusalToPinLetsClientsFallBack) {
  EXPECT_TRUE(
      Fails(DiagnosePinning(absl::InternalError("not permitted")), kUnusable, "not permitted"));
  for (const absl::Status& kept :
       {absl::OkStatus(), absl::ResourceExhaustedError(""), absl::UnavailableError("")}) {
    EXPECT_EQ(DiagnosePinning(kept), kept);
  }
}

TEST(PcieLink, ReadsWhatSysfsKnows) {
  const std::filesystem::path folder = testing::TempDir() + "/pcie" + std::to_string(getpid());
  std::filesystem::create_directory(folder);
  std::ofstream(folder / "current_link_speed") << "2.5 GT/s PCIe\n";
  std::ofstream(folder / "current_link_width") << "8\n";
  std::ofstream(folder / "max_link_speed") << "Unknown\n";
  std::ofstream(folder / "max_link_width") << "255\n";
  EXPECT_THAT(ReadPcieLink(folder), testing::FieldsAre(1, 8, 0, 0));
  std::filesystem::remove_all(folder);
  EXPECT_THAT(ReadPcieLink(folder), testing::FieldsAre(0, 0, 0, 0));
}

TEST(PcieLink, TheSlotCanLowerTheMaximum) {
  const std::filesystem::path port = testing::TempDir() + "/port" + std::to_string(getpid());
  std::filesystem::create_directories(port / "gpu");
  std::ofstream(port / "gpu/current_link_speed") << "16.0 GT/s PCIe\n";
  std::ofstream(port / "gpu/max_link_speed") << "32.0 GT/s PCIe\n";
  std::ofstream(port / "max_link_speed") << "16.0 GT/s PCIe\n";
  std::ofstream(port / "gpu/current_link_width") << "8\n";
  std::ofstream(port / "gpu/max_link_width") << "16\n";
  std::ofstream(port / "max_link_width") << "1\n";  // less than is in use, so not to be believed
  EXPECT_THAT(ReadPcieLink(port / "gpu"), testing::FieldsAre(4, 8, 4, 16));
  std::filesystem::remove_all(port);
}

using CudaTest = BackendTest;

TEST_P(CudaTest, TheChosenGpuHoldsOnEveryThread) {
  const auto second = OpenCudaDevice(1);
  if (!second.ok()) GTEST_SKIP() << "this needs two GPUs";
  const auto stream = (*second)->CreateStream().value();
  // Recording fails if the event was made on another GPU than the stream.
  std::jthread([&] { EXPECT_OK(stream->Record(*(*second)->CreateEvent().value())); }).join();
}

TEST_P(CudaTest, WithoutAMemoryPoolMemoryIsClearedAndGivenBack) {
  const auto gpu = OpenCudaDevice(0, /*use_memory_pool=*/false).value();
  const auto stream = gpu->CreateStream().value();
  const auto host = gpu->AllocatePinned(1).value();
  for (int round = 0; round < 20; ++round) {
    const auto memory = gpu->AllocateDevice(gpu->info().spare_memory_bytes / 16).value();
    ASSERT_OK(stream->Copy(host->data(), memory->data(), 1));
    ASSERT_OK(stream->BlockUntilDone());
    EXPECT_EQ(std::exchange(*host->data(), std::byte{1}), std::byte{0});
    ASSERT_OK(stream->Copy(memory->data(), host->data(), 1));
    ASSERT_OK(stream->BlockUntilDone());
  }
}

ON_BACKENDS(CudaTest, "cuda");

using CudaDeathTest = BackendTest;

TEST_P(CudaDeathTest, AnIllegalAddressIsFatal) {
  const auto fault = [&] {
    const auto stream = device_->CreateStream().value();
    const auto kernel = device_->GetKernel(FmaKernel{Dtype::kFloat32}).value();
    stream->Launch(*kernel, {{nullptr, nullptr, nullptr}, nullptr, 1}).IgnoreError();
    const bool unavailable = absl::IsUnavailable(stream->BlockUntilDone());
    std::cerr << device_->health();
    std::_Exit(unavailable ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(fault(), testing::ExitedWithCode(0), "UNAVAILABLE.*cudaErrorIllegalAddress");
}

ON_BACKENDS(CudaDeathTest, "cuda");

}  // namespace
}  // namespace gpuferry::server
