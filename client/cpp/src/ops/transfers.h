#pragma once

#include "client/cpp/src/ops/work.h"

namespace gpuferry {

// `size` bytes of a buffer.
Operand RangeOf(const BufferInfo& buffer, uint64_t offset, uint64_t size);

// Fills a new buffer, which is pending until then.
absl::StatusOr<Buffer> UploadNew(DaemonConnection& daemon, CallContext& context,
                                 const Operand& from, MemoryKind kind);

// Copies bytes from its one input to its output, of which at least one is in a buffer.
class Transfer : public Work {
 public:
  using Work::Work;

 private:
  absl::Status Send(const Operands& part, uint64_t first, Call& call) override;
  absl::Status Stream(const Operands& part, uint64_t first) override;
  bool FitsOneCall(const Operands& whole) const override;
};

}  // namespace gpuferry
