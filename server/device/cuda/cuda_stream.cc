#include "server/device/cuda/cuda_stream.h"

#include <algorithm>
#include <thread>

#include "absl/time/clock.h"

#include "gpuferry/base/cpus.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/timing.h"
#include "server/device/cuda/loops/matrix_vector.h"
#include "server/device/cuda/routines/scan.h"
#include "server/device/cuda/routines/sort.h"

namespace gpuferry::server {
namespace {

cudaEvent_t HandleOf(Event& event) { return static_cast<CudaEvent&>(event).handle(); }

// Each query takes the driver's lock, which other threads need for their launches.
void Pause() {
  for (const Stopwatch watch; watch.elapsed() < absl::Microseconds(2);) {
  }
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaEvent>> CudaEvent::Create(CudaContext& context) {
  cudaEvent_t event = nullptr;
  GF_RETURN_IF_ERROR(
      context.CallFirst("creating an event", cudaEventCreateWithFlags, &event, cudaEventDefault));
  return std::make_unique<CudaEvent>(context, event);
}

absl::StatusOr<bool> CudaEvent::IsReached() {
  bool reached = false;
  GF_RETURN_IF_ERROR(context_.Call("work on the GPU", [&] {
    const cudaError_t error = cudaEventQuery(handle());
    reached = error == cudaSuccess;
    return error == cudaErrorNotReady ? cudaSuccess : error;
  }));
  return reached;
}

// CUDA's own waits either spin on a core throughout or pay for an interrupt each time. This one
// spins while cores are to spare, and otherwise oversleeps by a small fraction.
absl::Status CudaEvent::BlockUntilReached() {
  const SpinPermit permit;
  for (const Stopwatch watch;;) {
    GF_ASSIGN_OR_RETURN(const bool reached, IsReached());
    if (reached) return absl::OkStatus();
    const absl::Duration waited = watch.elapsed();
    if (permit && waited < SpinPermit::kLongest) {
      Pause();
    } else if (waited < absl::Microseconds(200)) {
      std::this_thread::yield();
    } else {
      absl::SleepFor(std::min(waited / 32, absl::Microseconds(200)));
    }
  }
}

absl::StatusOr<absl::Duration> CudaEvent::Since(Event& start) {
  float ms = 0;
  GF_RETURN_IF_ERROR(
      context_.Call("timing an event", cudaEventElapsedTime, &ms, HandleOf(start), handle()));
  return absl::Milliseconds(ms);
}

absl::StatusOr<std::unique_ptr<CudaStream>> CudaStream::Create(CudaContext& context,
                                                               CudaRunners& runners,
                                                               bool background) {
  cudaStream_t stream = nullptr;
  const int priority = background ? 0 : -1;  // CUDA's default is its lowest.
  GF_RETURN_IF_ERROR(context.CallFirst("creating a stream", cudaStreamCreateWithPriority, &stream,
                                       cudaStreamNonBlocking, priority));
  return std::make_unique<CudaStream>(context, runners, stream);
}

absl::Status CudaStream::Copy(std::byte* to, const std::byte* from, uint64_t size) {
  if (size == 0) return absl::OkStatus();
  return context_.Call("a copy", cudaMemcpyAsync, to, from, size, cudaMemcpyDefault, handle());
}

absl::Status CudaStream::Launch(const Kernel& kernel, const KernelArgs& args) {
  if (args.count == 0) return absl::OkStatus();
  return static_cast<const CudaKernel&>(kernel).launch(args, handle());
}

absl::Status CudaStream::Run(const Primitive& primitive, Workbench& workbench) {
  if (const auto* loop = std::get_if<LoopCall>(&primitive))
    return runners_.loops.Run(*loop, handle(), workbench);
  const auto& call = std::get<RoutineCall>(primitive);
  if (std::holds_alternative<Scan>(call.routine))
    return on_cuda::RunScan(context_, call, handle(), workbench);
  if (std::holds_alternative<Sort>(call.routine))
    return on_cuda::RunSort(context_, call, handle(), workbench);
  if (const std::optional<LoopCall> loop = loops::MatrixVectorLoop(call))
    return runners_.loops.Run(*loop, handle(), workbench);
  return runners_.libraries.Run(call, handle(), workbench);
}

absl::Status CudaStream::Record(Event& event) {
  return context_.Call("recording an event", cudaEventRecord, HandleOf(event), handle());
}

absl::Status CudaStream::WaitFor(Event& event) {
  return context_.Call("ordering two streams", cudaStreamWaitEvent, handle(), HandleOf(event), 0U);
}

absl::Status CudaStream::BlockUntilDone() {
  return context_.Call("work on the GPU", cudaStreamSynchronize, handle());
}

}  // namespace gpuferry::server
