#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"

#include "server/engine/program/planner.h"
#include "server/expr/trace/tracer.h"

namespace gpuferry::server {

// Names that persist, and the device work behind them. When work starts depends only on the calls
// made, never on the clock, so the same calls give the same plan and the same bits. The account
// must outlive it, and it must outlive its tensors. For one thread at a time.
class ArraySession final : public Runtime {
 public:
  static absl::StatusOr<std::unique_ptr<ArraySession>> Create(Engine& engine, Account& account,
                                                              bool fuse);
  ArraySession(Engine& engine, Account& account, std::unique_ptr<Executor> executor, bool fuse);

  Tracer& tracer() { return tracer_; }
  Executor& executor() { return *executor_; }

  absl::StatusOr<Tensor> Write(const TensorSpec& spec, std::span<const std::byte> bytes) override;
  // An array that lies in a buffer. One on the device is read where it is, but never written.
  absl::StatusOr<Tensor> Import(BufferRef buffer, uint64_t offset, const TensorSpec& spec);

  // Starts on all pending work, and makes each result dense.
  absl::Status Compute(std::span<Tensor> results);
  // These wait for a result of Compute, and give its error if it has failed.
  absl::Status Check(const Tensor& result);
  absl::Status CopyTo(const Tensor& result, std::byte* to);
  absl::StatusOr<std::vector<std::byte>> Read(const Tensor& tensor) override;
  // A buffer that has yet to be published. It shares the result's memory, if that is the session's.
  absl::StatusOr<BufferRef> Keep(const Tensor& result);

  absl::Status Pace(bool between_statements) override;
  // After this, writing a buffer changes no value that was computed from it.
  absl::Status FinishReadingBuffers();

 private:
  bool IsBatchDue(bool between_statements);
  FusionOptions fusion() const;
  absl::Status Flush(std::span<const Tensor> wanted);

  Engine& engine_;
  Account& account_;
  const std::unique_ptr<Executor> executor_;
  const bool fuse_;
  Planner planner_{*executor_};
  Graph graph_{*this};
  Tracer tracer_{graph_};
  size_t deferred_ = 0;          // nodes that the last flush left pending
  uint64_t new_bytes_ = 0;       // of operands since the last flush
  uint64_t unmarked_bytes_ = 0;  // of host copies of operands
  int overdue_statements_ = 0;   // since the batch was full
  uint32_t paces_ = 0;
  bool shares_buffers_ = false;
};

}  // namespace gpuferry::server
