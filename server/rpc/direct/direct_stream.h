#pragma once

#include "gpuferry/timing.h"
#include "server/rpc/call_info.h"
#include "server/rpc/direct/link.h"
#include "server/rpc/message_stream.h"
#include "server/rpc/stall_clock.h"

namespace gpuferry::server {

// The messages of one call on a direct connection. A unary call has one each way.
class DirectStream final : public MessageStream {
 public:
  DirectStream(Link& link, const Facilities& daemon, absl::Duration timeout,
               uint32_t bulk_fields_out);

  bool CanRead() override;
  absl::StatusOr<std::optional<absl::Cord>> Read() override;
  std::shared_ptr<const Slot> filled_slot() const override { return read_slot_.lock(); }
  void Write(const absl::Cord& message) override;
  size_t unsent() const override { return link_.progress().unsent; }
  absl::Status WaitUntilUnsentAtMost(size_t count) override;
  absl::Status Flush(absl::Status status) override;
  absl::Status Poll() override;

  // Sends the call's end, and waits for that to leave. After an error the connection must close.
  absl::Status Finish(const absl::Status& status, const Metadata& trailers);

 private:
  // Each moves what it can without waiting.
  void Send();
  void Receive();
  absl::StatusOr<FrameSocket::Landing> Admit(const FrameHeader& header);
  bool WantsInput() const { return !inbox_ && !input_ended_ && broken_.ok(); }
  absl::Status CheckOpen() const;
  absl::Status Await(StallClock::Awaited awaited, absl::FunctionRef<bool()> ready);
  void Sleep(bool to_read, absl::Duration waited, absl::Duration patience);

  Link& link_;
  StagingPool& pool_;
  const uint32_t bulk_fields_out_;
  const Stopwatch age_;
  absl::Duration timeout_;

  std::optional<absl::Cord> inbox_;
  std::weak_ptr<const Slot> inbox_slot_;  // of the message that is next
  std::weak_ptr<const Slot> read_slot_;   // of the one before
  bool input_dry_ = false;                // The last Receive came up empty.
  bool input_ended_ = false;
  bool finishing_ = false;
  absl::Status broken_;  // why the connection is of no more use
  size_t largest_unsent_ = 0;
};

}  // namespace gpuferry::server
