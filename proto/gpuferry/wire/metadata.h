#pragma once

// The headers and trailers of a call.

namespace gpuferry {

// A trailer on a call that was refused before it had any effect.
inline constexpr char kBusyTrailer[] = "gpuferry-busy";

// A header on each unary call of a series that makes up one piece of work: kFirstPart until one of
// them has succeeded, and then kLaterPart. A draining daemon lets a series go on.
inline constexpr char kPartHeader[] = "gpuferry-part";
inline constexpr char kFirstPart[] = "first";
inline constexpr char kLaterPart[] = "later";

// A header with a number that stands for the caller's ring, and the trailer that answers it: how
// many rings are busy. Their clients share one host's cores.
inline constexpr char kRingHeader[] = "gpuferry-ring";
inline constexpr char kBusyRingsTrailer[] = "gpuferry-busy-rings";

// A trailer on a stream that had to wait for its turn: how many streams there were for each turn.
// A client that divides its stripes by this loses nothing, and spares the daemon memory.
inline constexpr char kQueueTrailer[] = "gpuferry-queue";

// A trailer on the refusal of a program that cannot be computed piece by piece.
inline constexpr char kWholeArraysTrailer[] = "gpuferry-whole-arrays";

// A header with a time, for which the buffers and sessions of this call are to outlast idleness.
inline constexpr char kTtlHeader[] = "gpuferry-ttl";

// A trailer on a failed Evaluate: the number of its gpuferry.v1.ErrorKind.
inline constexpr char kErrorKindTrailer[] = "gpuferry-error-kind";

// A header that asks for an empty message now and then while the daemon waits for a stream's next
// one. On a slow link, the client's own ping would time out behind its data.
inline constexpr char kHeartbeatHeader[] = "gpuferry-heartbeat";

}  // namespace gpuferry
