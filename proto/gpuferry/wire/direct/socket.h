#pragma once

#include <openssl/bio.h>

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/time/time.h"

#include "gpuferry/base/unique_fd.h"
#include "gpuferry/wire/direct/tls.h"

namespace gpuferry {

enum class TlsRole { kClient, kServer };

// The bytes of a connection, plain or under TLS. Only Wait blocks, and nothing raises SIGPIPE.
// Every error is UNAVAILABLE, and the last. For one thread at a time.
class Socket {
 public:
  // `fd` is a non-blocking stream socket.
  explicit Socket(UniqueFd fd) : fd_(std::move(fd)) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;

  // All later bytes are encrypted.
  absl::Status StartTls(const TlsContext& context, TlsRole role);
  // Takes it as far as it can go now. True once it is done.
  absl::StatusOr<bool> Handshake();
  // Verified, or else null.
  X509* peer_certificate() const;

  // The number of bytes read, which is 0 if none has come.
  absl::StatusOr<size_t> Receive(std::span<std::byte> into);
  // Takes as much from the front of `bytes` as there is room for.
  absl::Status Send(absl::Cord& bytes);
  // Whether some of what Send took is yet to leave, with a later Send.
  bool sending() const { return sealed_sent_ < sealed_.size(); }

  // Waits for bytes to read or room to write, as asked, or for the peer to hang up, and says
  // whether it has. It may run beside the other functions.
  bool Wait(bool to_read, bool to_write, absl::Duration patience) const;
  // Frees buffers, until they are needed again.
  void Shrink();

  int fd() const { return fd_.get(); }

 private:
  // What OpenSSL reads and writes a Socket's records through.
  static const BIO_METHOD* Batching();

  absl::StatusOr<size_t> ReceivePlain(std::span<std::byte> into) const;
  absl::StatusOr<size_t> ReceiveSealed(std::span<std::byte> into);
  absl::StatusOr<size_t> SendPlain(std::span<const std::string_view> pieces);
  absl::Status SendSealed();
  // Ok if OpenSSL only needs more bytes.
  absl::Status ExplainTls(int result);

  const UniqueFd fd_;
  // TLS records wait here, so that many leave in one system call.
  std::string sealed_;
  size_t sealed_sent_ = 0;
  // Likewise, many come in one.
  std::unique_ptr<std::byte[]> batch_;
  std::span<const std::byte> unopened_;  // in it, and not yet taken
  std::unique_ptr<SSL, void (*)(SSL*)> tls_{nullptr, nullptr};
};

}  // namespace gpuferry
