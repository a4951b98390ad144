#include "server/rpc/direct/direct_connection.h"

#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "absl/log/log.h"

#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "gpuferry/wire/conversions.h"
#include "server/rpc/call_log.h"
#include "server/rpc/direct/direct_metadata.h"
#include "server/rpc/direct/direct_stream.h"
#include "server/rpc/dispatched_call.h"

namespace gpuferry::server {
namespace {

// After this long without a call, a connection gives up its thread and its buffers.
constexpr absl::Duration kLinger = absl::Seconds(1);
// For a client to read why its connection is closed.
constexpr absl::Duration kFarewell = absl::Seconds(1);

const Method* FindMethod(const std::string& path) {
  const auto found = std::ranges::find(MethodTable(), path, &Method::path);
  return found == MethodTable().end() ? nullptr : &*found;
}

absl::StatusOr<absl::Cord> ServeUnary(DispatchedCall& call, DirectStream& stream) {
  if (!call.admitted().ok()) return call.Refuse(call.admitted());
  const absl::StatusOr<std::optional<absl::Cord>> request = stream.Read();
  if (!request.ok()) return call.Refuse(request.status());
  if (!*request) return call.Refuse(absl::InvalidArgumentError("the call has no request"));
  return call.Serve(**request, [&] { return stream.Poll(); });
}

}  // namespace

bool DirectConnection::Serve() {
  const absl::Status status = ServeUntilIdle();
  if (!status.ok()) SayWhyAndClose(status);
  return status.ok();
}

absl::Status DirectConnection::ServeUntilIdle() {
  while (!greeted_) {
    GF_ASSIGN_OR_RETURN(greeted_, Greet());
    if (greeted_) break;
    if (patience() <= absl::ZeroDuration())
      return absl::UnavailableError("the handshake took too long");
    if (!link_.progress().sending) return absl::OkStatus();  // A stranger keeps no thread.
    link_.Wait(/*to_read=*/true, patience());
  }
  while (true) {
    GF_ASSIGN_OR_RETURN(const std::optional<Frame> frame, AwaitFrame());
    if (!frame) break;
    // Any other frame was on its way when its call ended.
    if (frame->kind == FrameKind::kCall) GF_RETURN_IF_ERROR(ServeCall(*frame));
  }
  link_.Shrink();
  return absl::OkStatus();
}

absl::StatusOr<bool> DirectConnection::Open() {
  Socket& socket = link_.socket();
  if (preface_.size() < kDirectPreface.size()) {
    std::string rest(kDirectPreface.size() - preface_.size(), '\0');
    GF_ASSIGN_OR_RETURN(const size_t size, socket.Receive(std::as_writable_bytes(std::span(rest))));
    preface_.append(rest, 0, size);
    if (size < rest.size()) return false;
    if (preface_ != kDirectPreface)
      return absl::InvalidArgumentError("the connection does not start with a known preface");
    if (const TlsContext tls = security_.tls_context()) {
      GF_RETURN_IF_ERROR(socket.StartTls(tls, TlsRole::kServer));
      shaking_hands_ = true;
    }
  }
  if (!shaking_hands_) return true;
  GF_ASSIGN_OR_RETURN(const bool done, socket.Handshake());
  shaking_hands_ = !done;
  return done;
}

absl::StatusOr<bool> DirectConnection::Greet() {
  GF_ASSIGN_OR_RETURN(const bool open, Open());
  if (!open) return false;
  const auto admit = [](const FrameHeader& header) -> absl::StatusOr<FrameSocket::Landing> {
    if (header.kind == FrameKind::kGreeting) return FrameSocket::Landing();
    return absl::InvalidArgumentError("malformed frame: the first must be a greeting");
  };
  GF_RETURN_IF_ERROR(link_.Send());
  GF_ASSIGN_OR_RETURN(const std::optional<Frame> greeting, link_.Receive(admit));
  if (!greeting) return false;
  GF_ASSIGN_OR_RETURN(Metadata headers, greeting->metadata());
  const DirectMetadata metadata(link_.socket(), std::move(headers));
  if (absl::Status refusal = security_.Identify(metadata).status(); !refusal.ok()) {
    daemon_.log.Record(metadata, {"greeting", nullptr, refusal, age_.elapsed()});
    return refusal;
  }
  link_.Queue(Frame::End({}, {{kInstanceTrailer, daemon_.engine.buffers().id_prefix()}}));
  GF_RETURN_IF_ERROR(link_.Send());
  return true;
}

absl::StatusOr<std::optional<Frame>> DirectConnection::AwaitFrame() {
  const auto admit = [](const FrameHeader& header) -> absl::StatusOr<FrameSocket::Landing> {
    if (header.kind != FrameKind::kGreeting) return FrameSocket::Landing();
    return absl::InvalidArgumentError("malformed frame: only the first may be a greeting");
  };
  absl::StatusOr<std::optional<Frame>> frame;
  const auto has_come = [&] {
    frame = link_.Receive(admit);
    return !frame.ok() || *frame;
  };
  if (has_come() || SpinUntil(has_come)) return frame;
  const absl::Duration stall_timeout = daemon_.options.stall_timeout;
  std::optional<Stopwatch> since_begun;
  for (const Stopwatch watch;;) {
    GF_RETURN_IF_ERROR(link_.Send());
    const Link::Progress now = link_.progress();
    if (!since_begun && (now.receiving || now.sending)) since_begun.emplace();
    const absl::Duration left =
        since_begun ? stall_timeout - since_begun->elapsed() : kLinger - watch.elapsed();
    if (left <= absl::ZeroDuration()) break;
    link_.Wait(/*to_read=*/true, left);
    if (has_come()) return frame;
  }
  if (!since_begun) return std::nullopt;
  return absl::DeadlineExceededError("a frame was left unfinished for " +
                                     absl::FormatDuration(stall_timeout));
}

absl::Status DirectConnection::ServeCall(const Frame& opening) {
  GF_ASSIGN_OR_RETURN(Metadata headers, opening.metadata());
  const std::string name = headers[Frame::kMethodKey];
  const std::string path = MethodPath(name);
  const Method* method = FindMethod(path);
  const bool streams = method != nullptr && method->stream != nullptr;
  DirectMetadata metadata(link_.socket(), std::move(headers));
  DispatchedCall call(daemon_, metadata, path, method);
  if (absl::IsUnauthenticated(call.admitted())) return call.Refuse(call.admitted());

  link_.BeginCall();
  DirectStream stream(link_, daemon_, opening.timeout(),
                      streams ? BulkFields::Of(name).responses : 0);
  if (streams) return stream.Finish(call.Serve(stream), metadata.trailers());
  const absl::StatusOr<absl::Cord> reply = ServeUnary(call, stream);
  if (reply.ok()) link_.Queue(Frame::Message(*reply, 0));  // It leaves together with the end.
  return stream.Finish(reply.status(), metadata.trailers());
}

void DirectConnection::SayWhyAndClose(const absl::Status& why) {
  if (absl::IsUnavailable(why) || absl::IsCancelled(why) || link_.progress().sending) return;
  if (!absl::IsUnauthenticated(why)) {
    LOG_EVERY_N_SEC(WARNING, 1) << "closing the direct connection from "
                                << Quote(PeerOf(link_.socket().fd())) << ": " << why.message();
  }
  link_.Queue(Frame::End(why));
  if (!link_.Send().ok()) return;
  // Closing a socket with unread bytes resets it, which could overtake the reason.
  const int fd = link_.socket().fd();
  shutdown(fd, SHUT_WR);
  std::array<char, 16 * kKiB> ignored;
  for (const Stopwatch watch; watch.elapsed() < kFarewell;) {
    if (link_.socket().Wait(/*to_read=*/true, /*to_write=*/false, kFarewell)) return;
    std::ignore = recv(fd, ignored.data(), ignored.size(), 0);
  }
}

}  // namespace gpuferry::server
