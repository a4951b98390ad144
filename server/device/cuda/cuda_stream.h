#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "server/device/cuda/context.h"
#include "server/device/cuda/libraries/libraries.h"
#include "server/device/cuda/loops/loop_runner.h"
#include "server/device/device.h"

namespace gpuferry::server {

struct CudaKernel final : Kernel {
  using Launcher = std::function<absl::Status(const KernelArgs&, cudaStream_t)>;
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

// What a device's streams share to run primitives.
struct CudaRunners {
  CudaRunners(CudaContext& context, int architecture, loops::CompileMode mode)
      : loops(context, architecture, mode), libraries(context) {}

  loops::LoopRunner loops;
  on_cuda::Libraries libraries;
};

class CudaStream final : public Stream {
 public:
  static absl::StatusOr<std::unique_ptr<CudaStream>> Create(CudaContext& context,
                                                            CudaRunners& runners,
                                                            bool background = false);
  CudaStream(CudaContext& context, CudaRunners& runners, cudaStream_t stream)
      : context_(context), runners_(runners), stream_(stream, {&context}) {}

  absl::Status Copy(std::byte* to, const std::byte* from, uint64_t size) override;
  absl::Status Launch(const Kernel& kernel, const KernelArgs& args) override;
  absl::Status Run(const Primitive& primitive, Workbench& workbench) override;
  absl::Status Record(Event& event) override;
  absl::Status WaitFor(Event& event) override;
  absl::Status BlockUntilDone() override;

  cudaStream_t handle() const { return stream_.get(); }

 private:
  CudaContext& context_;
  CudaRunners& runners_;
  CudaOwner<cudaStream_t, cudaStreamDestroy> stream_;
};

}  // namespace gpuferry::server
