#include "gpuferry/wire/direct/frame_socket.h"

#include <utility>

#include "gpuferry/base/byte_reader.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry {
namespace {

constexpr size_t kBufferBytes = 16 << 10;

FrameSocket::Landing OnHeap(size_t size) {
  if (size == 0) return {};
  std::shared_ptr<std::byte[]> bytes = std::make_shared_for_overwrite<std::byte[]>(size);
  return {bytes.get(), std::move(bytes)};
}

absl::Cord AsCord(FrameSocket::Landing landing, size_t size) {
  return absl::MakeCordFromExternal(AsChars({landing.bytes, size}),
                                    [owner = std::move(landing.owner)] {});
}

}  // namespace

void FrameSocket::Queue(Frame frame) {
  const FrameHeader header = {frame.kind, frame.detail, static_cast<uint32_t>(frame.head.size()),
                              static_cast<uint32_t>(frame.bulk.size())};
  outbox_.Append(AsChars(std::as_bytes(std::span(&header, 1))));
  outbox_.Append(std::move(frame.head));
  outbox_.Append(std::move(frame.bulk));
  ends_.push_back(sent_ + outbox_.size());
}

absl::Status FrameSocket::Send() {
  const size_t before = outbox_.size();
  absl::Status status = socket_.Send(outbox_);
  sent_ += before - outbox_.size();
  while (!ends_.empty() && ends_.front() <= sent_) ends_.pop_front();
  return status;
}

void FrameSocket::DropUnsent() {
  if (ends_.size() <= 1) return;
  outbox_.RemoveSuffix(ends_.back() - ends_.front());
  ends_.resize(1);
}

absl::StatusOr<std::optional<Frame>> FrameSocket::Receive(Admit admit) {
  GF_ASSIGN_OR_RETURN(bool full, Fill(0, std::as_writable_bytes(std::span(&header_, 1))));
  if (!full) return std::nullopt;
  if (!bulk_) {
    GF_RETURN_IF_ERROR(header_.Check());
    GF_ASSIGN_OR_RETURN(bulk_, admit(header_));
    if (bulk_->bytes == nullptr) bulk_ = OnHeap(header_.bulk_bytes);
    head_ = OnHeap(header_.head_bytes);
  }
  GF_ASSIGN_OR_RETURN(full, Fill(sizeof(header_), {head_.bytes, header_.head_bytes}));
  if (!full) return std::nullopt;
  GF_ASSIGN_OR_RETURN(
      full, Fill(sizeof(header_) + header_.head_bytes, {bulk_->bytes, header_.bulk_bytes}));
  if (!full) return std::nullopt;
  frame_done_ = 0;
  return Frame{header_.kind, header_.detail, AsCord(std::move(head_), header_.head_bytes),
               AsCord(*std::exchange(bulk_, std::nullopt), header_.bulk_bytes)};
}

void FrameSocket::Shrink() {
  if (ahead_.empty()) buffer_.reset();
  socket_.Shrink();
}

absl::StatusOr<bool> FrameSocket::Fill(uint64_t start, std::span<std::byte> part) {
  while (frame_done_ < start + part.size()) {
    const std::span rest = part.subspan(frame_done_ - start);
    if (!ahead_.empty()) {
      frame_done_ += TakeFront(ahead_, rest);
      continue;
    }
    const bool in_place = rest.size() >= kBufferBytes;
    if (!in_place && !buffer_) buffer_ = std::make_unique_for_overwrite<std::byte[]>(kBufferBytes);
    GF_ASSIGN_OR_RETURN(const size_t size,
                        socket_.Receive(in_place ? rest : std::span(buffer_.get(), kBufferBytes)));
    if (size == 0) return false;
    received_ += size;
    if (in_place) {
      frame_done_ += size;
    } else {
      ahead_ = {buffer_.get(), size};
    }
  }
  return true;
}

}  // namespace gpuferry
