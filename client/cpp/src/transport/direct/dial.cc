#include "client/cpp/src/transport/direct/dial.h"

#include <netdb.h>
#include <netinet/tcp.h>

#include <system_error>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/credential_file.h"
#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"

namespace gpuferry {
namespace {

class Dialler {
 public:
  Dialler(const CallContext& context, absl::Duration patience)
      : context_(context), patience_(patience) {}

  absl::Status Connect(const Endpoint& endpoint) {
    const Address& address = endpoint.address;
    if (address.is_unix()) {
      GF_ASSIGN_OR_RETURN(const SocketName name, SocketName::Of(AsFileName(address.path)));
      return Connect(name.get(), name.size);
    }
    const addrinfo hints = {.ai_socktype = SOCK_STREAM};
    addrinfo* first = nullptr;
    if (const int error = getaddrinfo((endpoint.ip.empty() ? address.host : endpoint.ip).c_str(),
                                      absl::StrCat(address.port).c_str(), &hints, &first)) {
      return absl::FailedPreconditionError(gai_strerror(error));
    }
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
    absl::Status status = Connect(first->ai_addr, first->ai_addrlen);
    for (const addrinfo* next = first->ai_next; next != nullptr && !status.ok();
         next = next->ai_next)
      status = Connect(next->ai_addr, next->ai_addrlen);
    return status;
  }

  absl::StatusOr<Dialled> Greet(const Credentials::Snapshot& files, const std::string& name) {
    Socket& socket = frames_->socket();
    absl::Cord preface((std::string(kDirectPreface)));
    GF_RETURN_IF_ERROR(socket.Send(preface));
    if (!files.ca.empty()) {
      GF_ASSIGN_OR_RETURN(const TlsContext tls,
                          MakeTlsContext(files.certificate, files.key, files.ca));
      GF_RETURN_IF_ERROR(socket.StartTls(tls, TlsRole::kClient));
      GF_RETURN_IF_ERROR(Await([&] { return socket.Handshake(); }));
      if (socket.peer_certificate() == nullptr ||
          !IsCertificateFor(socket.peer_certificate(), name))
        return absl::UnavailableError("TLS: the certificate is not for " + name);
    }
    frames_->Queue(Frame::Greeting({{kAuthorizationHeader, files.authorization}}));
    std::optional<Frame> answer;
    GF_RETURN_IF_ERROR(Await([&]() -> absl::StatusOr<bool> {
      GF_RETURN_IF_ERROR(frames_->Send());
      auto frame = frames_->Receive([](const FrameHeader&) { return FrameSocket::Landing(); });
      if (absl::IsUnavailable(frame.status())) return frame.status();
      if (!frame.ok() || (*frame && (*frame)->kind != FrameKind::kEnd))
        return absl::UnavailableError("the answer was not a daemon's");
      answer = *std::move(frame);
      return answer.has_value();
    }));
    GF_RETURN_IF_ERROR(answer->status());
    GF_ASSIGN_OR_RETURN(Metadata trailers, answer->metadata());
    return Dialled{std::move(frames_), trailers[kInstanceTrailer]};
  }

 private:
  absl::Status Connect(const sockaddr* name, socklen_t size) {
    frames_ = std::make_unique<FrameSocket>(
        UniqueFd(socket(name->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)));
    const int fd = frames_->socket().fd();
    if (fd < 0) return absl::FailedPreconditionError(std::generic_category().message(errno));
    const int on = 1;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
    while (connect(fd, name, size) != 0 && errno != EISCONN) {
      if (errno != EINPROGRESS && errno != EALREADY && errno != EAGAIN)
        return absl::UnavailableError(std::generic_category().message(errno));
      if (errno == EAGAIN) absl::SleepFor(kCheckPeriod);  // A Unix socket's backlog is full.
      GF_RETURN_IF_ERROR(Pause(/*to_write=*/true));
    }
    return absl::OkStatus();
  }

  absl::Status Await(absl::FunctionRef<absl::StatusOr<bool>()> step) {
    while (true) {
      GF_ASSIGN_OR_RETURN(const bool done, step());
      if (done) return absl::OkStatus();
      GF_RETURN_IF_ERROR(Pause(frames_->sending()));
    }
  }

  absl::Status Pause(bool to_write) {
    GF_RETURN_IF_ERROR(context_.Check());
    if (age_.elapsed() >= patience_)
      return absl::UnavailableError("no answer within " + absl::FormatDuration(patience_));
    frames_->socket().Wait(/*to_read=*/true, to_write, kCheckPeriod);
    return absl::OkStatus();
  }

  const CallContext& context_;
  const absl::Duration patience_;
  const Stopwatch age_;
  std::unique_ptr<FrameSocket> frames_;
};

}  // namespace

absl::StatusOr<Dialled> Dial(const Endpoint& endpoint, Credentials& credentials,
                             const CallContext& context, absl::Duration patience) {
  Dialler dialler(context, patience);
  if (absl::Status status = dialler.Connect(endpoint); !status.ok()) {
    GF_RETURN_IF_ERROR(context.Check());
    if (!absl::IsUnavailable(status)) return status;
    return absl::UnavailableError(
        absl::StrCat("cannot connect to ", endpoint.ToString(), " (", status.message(), ")"));
  }
  std::string name = credentials.server_name();
  if (name.empty()) name = endpoint.address.is_unix() ? "localhost" : endpoint.address.host;
  absl::StatusOr<Dialled> dialled = dialler.Greet(*credentials.Current(), name);
  if (dialled.ok() || absl::IsUnauthenticated(dialled.status())) return dialled;
  GF_RETURN_IF_ERROR(context.Check());
  return absl::FailedPreconditionError(
      absl::StrCat("the greeting failed, perhaps at a proxy (", dialled.status().message(), ")"));
}

}  // namespace gpuferry
