#include "server/engine/program/array_session.h"

#include <algorithm>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server {
namespace {

// More would fuse no better, and keep the device waiting.
constexpr size_t kBatchNodes = 384;
constexpr size_t kMostPendingNodes = 4096;
// For which a full batch waits, in the hope that a huge temporary is reduced and loses its name.
constexpr int kGraceStatements = 64;
// Pending work keeps its operands alive.
constexpr uint64_t kBatchOperandBytes = 64 * kMiB;
constexpr uint32_t kPacesBetweenPolls = 4096;

// Runs code that records in a graph.
template <typename Record>
auto Catching(Record record) -> absl::StatusOr<decltype(record())> {
  try {
    return record();
  } catch (const ProgramError& error) {
    return error.status;
  }
}

const std::byte* DataOf(const Tensor& dense) {
  return dense.node->storage->data +
         (dense.size() == 0 ? 0 : dense.layout.offset * SizeOf(dense.dtype()));
}

absl::Status StatusOf(const Tensor& tensor) {
  return tensor.node->verdict ? tensor.node->verdict->status() : absl::OkStatus();
}

bool ReadsSharedBuffer(const std::shared_ptr<Node>& node) {
  return std::ranges::any_of(node->inputs, [](const Tensor& view) {
    return view.node->storage && view.node->storage->IsShared();
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<ArraySession>> ArraySession::Create(Engine& engine, Account& account,
                                                                   bool fuse) {
  GF_ASSIGN_OR_RETURN(std::unique_ptr<Executor> executor, Executor::Create(engine, account));
  return std::make_unique<ArraySession>(engine, account, std::move(executor), fuse);
}

ArraySession::ArraySession(Engine& engine, Account& account, std::unique_ptr<Executor> executor,
                           bool fuse)
    : engine_(engine), account_(account), executor_(std::move(executor)), fuse_(fuse) {}

absl::StatusOr<Tensor> ArraySession::Write(const TensorSpec& spec,
                                           std::span<const std::byte> bytes) {
  GF_ASSIGN_OR_RETURN(Tensor tensor, Catching([&] { return graph_.Stored(spec); }));
  if (std::cmp_not_equal(bytes.size(), tensor.node->bytes()))
    return absl::InternalError("an operand's bytes do not match its shape");
  GF_ASSIGN_OR_RETURN(tensor.node->storage, executor_->Allocate(bytes.size()));
  const auto copy = std::make_shared<std::vector<std::byte>>(bytes.begin(), bytes.end());
  executor_->pool().Hold(copy);
  GF_RETURN_IF_ERROR(executor_->Copy(tensor.node->storage->data, copy->data(), copy->size()));
  new_bytes_ += bytes.size();
  unmarked_bytes_ += bytes.size() + kKiB;
  if (unmarked_bytes_ >= kMiB) {
    unmarked_bytes_ = 0;
    GF_RETURN_IF_ERROR(executor_->Mark());
  }
  return tensor;
}

absl::StatusOr<Tensor> ArraySession::Import(BufferRef buffer, uint64_t offset,
                                            const TensorSpec& spec) {
  GF_ASSIGN_OR_RETURN(Tensor tensor, Catching([&] { return graph_.Stored(spec); }));
  Node& node = *tensor.node;
  GF_RETURN_IF_ERROR(buffer->CheckRange(offset, node.bytes()));
  new_bytes_ += node.bytes();
  if (!buffer->on_host()) {
    shares_buffers_ = node.in_buffer = true;
    node.storage = std::make_shared<Storage>(executor_->pool(), std::move(buffer), offset);
    return tensor;
  }
  GF_ASSIGN_OR_RETURN(node.storage, executor_->Allocate(node.bytes()));
  absl::Status status = executor_->Copy(node.storage->data, buffer->data() + offset, node.bytes());
  status.Update(executor_->Wait());
  GF_RETURN_IF_ERROR(status);
  if (buffer->shared()) engine_.meters().shared_bytes_in += node.bytes();
  return tensor;
}

absl::Status ArraySession::Compute(std::span<Tensor> results) {
  for (Tensor& result : results) {
    // Of a formula, only the part that is wanted gets computed.
    const bool lazy = result.node->kind == Node::kMap || result.node->kind == Node::kIota;
    GF_ASSIGN_OR_RETURN(
        result, Catching([&] { return lazy ? graph_.Whole(result) : graph_.Dense(result); }));
    if (!result.layout.FitsIn(result.node->size))
      return absl::InternalError("a result leaves its array");
  }
  return Flush(results);
}

absl::Status ArraySession::Check(const Tensor& result) {
  GF_RETURN_IF_ERROR(executor_->Wait());
  return StatusOf(result);
}

absl::Status ArraySession::CopyTo(const Tensor& result, std::byte* to) {
  // What has failed may hold an earlier owner's bytes.
  if (result.node->verdict) GF_RETURN_IF_ERROR(Check(result));
  absl::Status status = executor_->Copy(to, DataOf(result), result.size() * SizeOf(result.dtype()));
  status.Update(executor_->Wait());
  return status;
}

absl::StatusOr<std::vector<std::byte>> ArraySession::Read(const Tensor& tensor) {
  Tensor dense = tensor;
  if (tensor.node->kind != Node::kStored || !tensor.layout.IsDense())
    GF_RETURN_IF_ERROR(Compute({&dense, 1}));
  GF_RETURN_IF_ERROR(StatusOf(dense));
  std::vector<std::byte> bytes(dense.size() * SizeOf(dense.dtype()));
  GF_RETURN_IF_ERROR(CopyTo(dense, bytes.data()));
  return bytes;
}

absl::StatusOr<BufferRef> ArraySession::Keep(const Tensor& result) {
  GF_RETURN_IF_ERROR(Check(result));
  const ArraySpec spec = {result.dtype(), {result.shape().begin(), result.shape().end()}};
  std::shared_ptr<Storage> storage = result.node->storage;
  // The caller and one name. A copy or a formula that has the node too must not change.
  constexpr int kOwnersOfUnshared = 2;
  if (result.IsWhole() && result.node.use_count() <= kOwnersOfUnshared &&
      storage->Reclaim(result.node->bytes())) {
    shares_buffers_ = result.node->in_buffer = true;
  } else {
    GF_ASSIGN_OR_RETURN(storage, executor_->Allocate(result.size() * SizeOf(result.dtype())));
    GF_RETURN_IF_ERROR(CopyTo(result, storage->data));
  }
  GF_ASSIGN_OR_RETURN(storage->buffer,
                      engine_.buffers().Adopt(account_, spec, storage->allocation));
  return storage->buffer;
}

absl::Status ArraySession::Pace(bool between_statements) {
  if (between_statements) {
    const absl::Status status = planner_.StartEarly(graph_, fusion());
    deferred_ = std::min(deferred_, graph_.pending.size());
    GF_RETURN_IF_ERROR(status);
  }
  if (!IsBatchDue(between_statements))
    return ++paces_ % kPacesBetweenPolls == 0 ? executor_->interrupt() : absl::OkStatus();
  GF_RETURN_IF_ERROR(Flush({}));
  return executor_->Mark();
}

bool ArraySession::IsBatchDue(bool between_statements) {
  const size_t fresh = graph_.pending.size() - deferred_;
  if (fresh >= kMostPendingNodes) return true;
  if (!between_statements) return false;
  if (new_bytes_ >= kBatchOperandBytes) return true;
  if (fresh < kBatchNodes) return false;
  return ++overdue_statements_ > kGraceStatements || !EndsInNamedExpansion(graph_.LivePending());
}

FusionOptions ArraySession::fusion() const {
  return {.fuse = fuse_, .defer = deferred_ < kBatchNodes};
}

absl::Status ArraySession::FinishReadingBuffers() {
  if (!shares_buffers_) return absl::OkStatus();
  // Without need, a flush could cut a formula short and store a huge part of it.
  const bool is_needed = std::ranges::any_of(graph_.LivePending(), ReadsSharedBuffer);
  if (is_needed) GF_RETURN_IF_ERROR(Flush({}));
  return executor_->Wait();
}

absl::Status ArraySession::Flush(std::span<const Tensor> wanted) {
  absl::Status status = planner_.Flush(graph_, wanted, fusion());
  deferred_ = graph_.pending.size();
  new_bytes_ = 0;
  overdue_statements_ = 0;
  return status;
}

}  // namespace gpuferry::server
