#pragma once

// What a direct connection carries. docs/protocol.md describes it.

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"

namespace gpuferry {

// A client's first bytes, before any TLS. Neither HTTP/2 nor TLS starts with the first of them,
// and they are as long as HTTP/2's preface, so that a proxy need not wait for more to refuse them.
inline constexpr std::string_view kDirectPreface = "\x89gpuferry direct/1.0\r\n\r\n";

// A trailer on the answer to the greeting.
inline constexpr char kInstanceTrailer[] = "gpuferry-instance";

// Of a frame that is not a message.
inline constexpr uint32_t kMaxControlBytes = 16 << 10;
// During a call, a peer that has sent nothing for this long is gone.
inline constexpr absl::Duration kMaxSilence = absl::Seconds(40);

enum class FrameKind : uint32_t { kGreeting = 1, kCall, kMessage, kEnd, kBeat };

// As it lies on the wire.
struct FrameHeader {
  // INVALID_ARGUMENT, or RESOURCE_EXHAUSTED for one that is too long.
  absl::Status Check() const;

  FrameKind kind = FrameKind::kBeat;
  // A call's timeout in milliseconds, a message's bulk fields, or an end's status code.
  uint32_t detail = 0;
  uint32_t head_bytes = 0;
  uint32_t bulk_bytes = 0;
};

using Metadata = std::map<std::string, std::string>;

struct Frame {
  static Frame Greeting(const Metadata& headers);
  static Frame Call(std::string_view method, const Metadata& headers, absl::Duration timeout);
  // `bulk_fields` is as from BulkFields.
  static Frame Message(const absl::Cord& wire, uint32_t bulk_fields);
  static Frame End(const absl::Status& status = {}, const Metadata& trailers = {});

  // Each is for its kind of frame. A call's method is under kMethodKey.
  absl::StatusOr<Metadata> metadata() const;
  absl::Duration timeout() const;
  absl::Cord message() const;
  absl::Status status() const;

  static constexpr char kMethodKey[] = "method";

  FrameKind kind = FrameKind::kBeat;
  uint32_t detail = 0;
  absl::Cord head;
  absl::Cord bulk;
};

// The fields that may travel as bulk in a streaming method's messages.
struct BulkFields {
  static BulkFields Of(const std::string& method);

  uint32_t requests = 0;
  uint32_t responses = 0;
};

}  // namespace gpuferry
