#pragma once

#include <vector>

#include "client/cpp/src/ops/operands.h"

namespace gpuferry {

// False if a failure to get shared memory would have stopped a gRPC transfer too.
bool IsAboutSharing(const absl::Status& failure);

// One piece of element-wise work, and the choice of its path. A subclass writes the messages.
class Work {
 public:
  Work(DaemonConnection& connection, CallContext& attempt, Operands arrays)
      : daemon(connection), context(attempt), operands_(std::move(arrays)) {}
  virtual ~Work() = default;

  // Uses shared memory in place, the ring, one call or striped streams.
  absl::Status Run();
  absl::Status RunInOneCall();
  absl::Status RunInStripes();

 protected:
  // Does `part`, which starts at element `first`, in `call`, whose method it fills in.
  virtual absl::Status Send(const Operands& part, uint64_t first, Call& call) = 0;
  // Likewise, in one stream.
  virtual absl::Status Stream(const Operands& part, uint64_t first) = 0;
  // Whether Send can take all of it with the arrays in the message.
  virtual bool FitsOneCall(const Operands& whole) const = 0;

  DaemonConnection& daemon;
  CallContext& context;

 private:
  struct Sharing {
    std::shared_ptr<ShmSession> session;
    Operands operands;            // Those in shared memory have become views.
    SharedSlotPool::Claim claim;  // if any are left for the ring
  };

  void CopyOverlappedInputs(const ShmSession* session);
  absl::StatusOr<Sharing> PrepareSharing();
  absl::Status RunInPlace(const Operands& views);
  absl::Status RunOnRing(SharedSlotPool& pool, const Operands& whole);
  absl::Status RunInSlot(SharedRegion& slot, Operands part, uint64_t first, Call& call);

  Operands operands_;
  std::vector<std::vector<std::byte>> copies_;
};

}  // namespace gpuferry
