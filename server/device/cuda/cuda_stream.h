#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "server/device/cuda/context.h"
#include "server/device/device.h"

namespace gpuferry::server {

struct CudaKernel final : Kernel {
  using Launcher = std::function<cudaError_t(const KernelArgs&, cudaStream_t)>;
  explicit CudaKernel(Launcher launcher) : launch(std::move(launcher)) {}
  Launcher launch;
};

inline uint64_t MaxBlocks(const KernelArgs& args) {
  return args.over_link ? kOverLinkBlocks : kGiB;
}

class CudaEvent final : public Event {
 public:
  static absl::StatusOr<std::unique_ptr<CudaEvent>> Create(CudaContext& context);
  CudaEvent(CudaContext& context, cudaEvent_t event)
      : context_(context), event_(event, {&context}) {}

  absl::StatusOr<bool> IsReached() override;
  absl::Status BlockUntilReached() override;
  absl::StatusOr<absl::Duration> Since(Event& start) override;

  cudaEvent_t handle() const { return event_.get(); }

 private:
  CudaContext& context_;
  CudaOwner<cudaEvent_t, cudaEventDestroy> event_;
};

class CudaStream final : public Stream {
 public:
  static absl::StatusOr<std::unique_ptr<CudaStream>> Create(CudaContext& context);
  CudaStream(CudaContext& context, cudaStream_t stream)
      : context_(context), stream_(stream, {&context}) {}

  absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size) override;
  absl::Status Launch(const Kernel& kernel, const KernelArgs& args) override;
  absl::Status Record(Event& event) override;
  absl::Status WaitFor(Event& event) override;
  absl::Status BlockUntilDone() override;

  cudaStream_t handle() const { return stream_.get(); }

 private:
  CudaContext& context_;
  CudaOwner<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace gpuferry::server
