// Feeds an input to a FrameSocket in pieces, whose size is its first byte. Each frame that comes
// out must be the input's next bytes, and a message must survive being split and joined.

#include <sys/socket.h>

#include <array>

#include "gpuferry/v1/gpuferry.pb.h"
#include "gpuferry/wire/direct/frame_socket.h"
#include "tests/fuzz/fuzz_input.h"

// Cord's headers poison bytes that Abseil's library then copies.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" const char* __asan_default_options() { return "allow_user_poisoning=0"; }

namespace gpuferry {
namespace {

void CheckMessage(const Frame& frame) {
  v1::StreamFusedMultiplyAddRequest before;
  // Padding makes it long enough to be split.
  before.set_a(std::string(frame.head.size() % 3 * 20'000, 'a'));
  const absl::Cord wire(before.SerializeAsString() + std::string(frame.message()));
  const Frame again = Frame::Message(wire, BulkFields::Of("StreamFusedMultiplyAdd").requests);
  Require(FrameHeader{again.kind, again.detail, 0, static_cast<uint32_t>(again.bulk.size())}
              .Check()
              .ok());
  if (!before.ParseFromString(std::string(wire))) return;
  v1::StreamFusedMultiplyAddRequest after;
  Require(after.ParseFromString(std::string(again.message())));
  Require(after.a() == before.a() && after.b() == before.b() && after.c() == before.c());
}

void Check(const Frame& frame, FuzzInput& expected) {
  Require(expected.Take(sizeof(FrameHeader)).front() == static_cast<char>(frame.kind));
  Require(frame.head == expected.Take(frame.head.size()));
  Require(frame.bulk == expected.Take(frame.bulk.size()));
  if (frame.kind == FrameKind::kMessage) return CheckMessage(frame);
  if (const auto metadata = frame.metadata(); metadata.ok())
    Require(*Frame::Greeting(*metadata).metadata() == *metadata);
  if (frame.kind == FrameKind::kEnd) Require(frame.status().ok() == (frame.detail == 0));
}

void Run(FuzzInput input) {
  std::array<int, 2> ends{};
  Require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0);
  const UniqueFd sender(ends[0]);
  FrameSocket receiver((UniqueFd(ends[1])));
  const size_t piece_bytes = input.Byte() + 1;
  for (FuzzInput expected = input; !input.rest().empty();) {
    const std::string_view piece = input.Take(piece_bytes);
    Require(std::cmp_equal(send(sender.get(), piece.data(), piece.size(), 0), piece.size()));
    while (true) {
      const auto frame =
          receiver.Receive([](const FrameHeader&) { return FrameSocket::Landing(); });
      if (!frame.ok()) return Require(!absl::IsUnavailable(frame.status()));
      if (!*frame) break;
      Check(**frame, expected);
    }
    Require(receiver.receiving() == (expected.rest().size() > input.rest().size()));
    receiver.Shrink();
  }
}

}  // namespace
}  // namespace gpuferry

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  gpuferry::Run({data, size});
  return 0;
}
