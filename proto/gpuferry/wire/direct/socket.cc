#include "gpuferry/wire/direct/socket.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <system_error>

#include "absl/container/inlined_vector.h"

#include "gpuferry/base/byte_reader.h"
#include "gpuferry/base/status_macros.h"

namespace gpuferry {
namespace {

// Records are read and written this many bytes at a time, which stay in the CPU's cache.
constexpr size_t kTlsBatchBytes = 256 << 10;
constexpr size_t kMaxPieces = 32;

absl::Status HungUp() { return absl::UnavailableError("the connection was closed"); }

absl::Status LastError() {
  return errno == EAGAIN || errno == EINTR
             ? absl::OkStatus()
             : absl::UnavailableError(std::generic_category().message(errno));
}

}  // namespace

// OpenSSL's own read-ahead moves all that it holds to the front of its buffer for each record.
const BIO_METHOD* Socket::Batching() {
  static const BIO_METHOD* const method = [] {
    BIO_METHOD* made = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "batching");
    BIO_meth_set_read(made, [](BIO* bio, char* bytes, int size) {
      const absl::StatusOr<size_t> taken =
          static_cast<Socket*>(BIO_get_data(bio))
              ->ReceiveSealed(std::as_writable_bytes(std::span(bytes, size)));
      BIO_clear_retry_flags(bio);
      if (taken.ok() && *taken == 0) BIO_set_retry_read(bio);
      return taken.value_or(0) > 0 ? static_cast<int>(*taken) : -1;
    });
    BIO_meth_set_write(made, [](BIO* bio, const char* bytes, int size) {
      static_cast<Socket*>(BIO_get_data(bio))->sealed_.append(bytes, size);
      return size;
    });
    // NOLINTNEXTLINE(google-runtime-int): OpenSSL's signature.
    BIO_meth_set_ctrl(made, [](BIO*, int command, long, void*) -> long {
      return command == BIO_CTRL_FLUSH ? 1 : 0;
    });
    return made;
  }();
  return method;
}

absl::Status Socket::StartTls(const TlsContext& context, TlsRole role) {
  tls_ = {SSL_new(context.get()), SSL_free};
  SSL* tls = tls_.get();
  BIO* records = tls != nullptr ? BIO_new(Batching()) : nullptr;
  if (records == nullptr) return TakeTlsError();
  BIO_set_data(records, this);
  BIO_set_init(records, 1);
  SSL_set_bio(tls, records, records);
  role == TlsRole::kServer ? SSL_set_accept_state(tls) : SSL_set_connect_state(tls);
  return absl::OkStatus();
}

absl::StatusOr<bool> Socket::Handshake() {
  ERR_clear_error();
  const int result = SSL_do_handshake(tls_.get());
  if (result != 1) GF_RETURN_IF_ERROR(ExplainTls(result));
  GF_RETURN_IF_ERROR(SendSealed());
  return result == 1;
}

X509* Socket::peer_certificate() const {
  return tls_ ? SSL_get0_peer_certificate(tls_.get()) : nullptr;
}

absl::StatusOr<size_t> Socket::Receive(std::span<std::byte> into) {
  if (!tls_) return ReceivePlain(into);
  size_t size = 0;
  ERR_clear_error();
  const int result = SSL_read_ex(tls_.get(), into.data(), into.size(), &size);
  if (result != 1) GF_RETURN_IF_ERROR(ExplainTls(result));
  return size;
}

absl::Status Socket::Send(absl::Cord& bytes) {
  GF_RETURN_IF_ERROR(SendSealed());
  while (!bytes.empty() && !sending()) {
    absl::InlinedVector<std::string_view, kMaxPieces> pieces;
    size_t offered = 0;
    for (const absl::string_view piece : bytes.Chunks()) {
      const size_t size = tls_ ? std::min(piece.size(), kTlsBatchBytes - offered) : piece.size();
      if (size == 0 || pieces.size() == kMaxPieces) break;
      pieces.emplace_back(piece.data(), size);
      offered += size;
    }
    size_t taken = offered;
    if (tls_) {
      ERR_clear_error();
      for (const std::string_view piece : pieces) {
        if (SSL_write(tls_.get(), piece.data(), static_cast<int>(piece.size())) <= 0)
          return TakeTlsError();
      }
    } else {
      GF_ASSIGN_OR_RETURN(taken, SendPlain(pieces));
    }
    bytes.RemovePrefix(taken);
    GF_RETURN_IF_ERROR(SendSealed());
    if (taken < offered) break;
  }
  return absl::OkStatus();
}

bool Socket::Wait(bool to_read, bool to_write, absl::Duration patience) const {
  pollfd request = {
      fd(), static_cast<int16_t>(POLLRDHUP | (to_read ? POLLIN : 0) | (to_write ? POLLOUT : 0))};
  const timespec timeout = absl::ToTimespec(std::max(patience, absl::ZeroDuration()));
  ppoll(&request, 1, &timeout, nullptr);
  return (request.revents & (POLLRDHUP | POLLHUP | POLLERR)) != 0;
}

void Socket::Shrink() {
  if (!sending()) sealed_.shrink_to_fit();
  if (unopened_.empty()) batch_.reset();
  // Older OpenSSL would free a record of which only the header has been read.
  if (tls_ && SSL_has_pending(tls_.get()) == 0 &&
      std::string_view(SSL_rstate_string(tls_.get())) == "RH")
    SSL_free_buffers(tls_.get());
}

absl::StatusOr<size_t> Socket::ReceivePlain(std::span<std::byte> into) const {
  const ssize_t size = recv(fd(), into.data(), into.size(), 0);
  if (size == 0) return HungUp();
  if (size < 0) GF_RETURN_IF_ERROR(LastError());
  return std::max<ssize_t>(size, 0);
}

absl::StatusOr<size_t> Socket::ReceiveSealed(std::span<std::byte> into) {
  if (unopened_.empty()) {
    if (!batch_) batch_ = std::make_unique_for_overwrite<std::byte[]>(kTlsBatchBytes);
    GF_ASSIGN_OR_RETURN(const size_t size, ReceivePlain({batch_.get(), kTlsBatchBytes}));
    unopened_ = {batch_.get(), size};
  }
  return TakeFront(unopened_, into);
}

absl::StatusOr<size_t> Socket::SendPlain(std::span<const std::string_view> pieces) {
  std::array<iovec, kMaxPieces> vectors;
  for (size_t i = 0; i < pieces.size(); ++i)
    vectors[i] = {const_cast<char*>(pieces[i].data()), pieces[i].size()};
  const msghdr message = {.msg_iov = vectors.data(), .msg_iovlen = pieces.size()};
  const ssize_t size = sendmsg(fd(), &message, MSG_NOSIGNAL);
  if (size < 0) GF_RETURN_IF_ERROR(LastError());
  return std::max<ssize_t>(size, 0);
}

absl::Status Socket::SendSealed() {
  if (!sending()) return absl::OkStatus();
  const std::string_view rest = std::string_view(sealed_).substr(sealed_sent_);
  GF_ASSIGN_OR_RETURN(const size_t size, SendPlain({&rest, 1}));
  sealed_sent_ += size;
  if (!sending()) {
    sealed_.clear();
    sealed_sent_ = 0;
  }
  return absl::OkStatus();
}

absl::Status Socket::ExplainTls(int result) {
  const int error = SSL_get_error(tls_.get(), result);
  if (error == SSL_ERROR_WANT_READ) return absl::OkStatus();
  SendSealed().IgnoreError();  // The alert tells the peer why.
  return error == SSL_ERROR_SSL ? TakeTlsError() : HungUp();
}

}  // namespace gpuferry
