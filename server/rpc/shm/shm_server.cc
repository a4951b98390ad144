#include "server/rpc/shm/shm_server.h"

#include <openssl/crypto.h>
#include <poll.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/engine/memory/random_token.h"
#include "server/rpc/listen.h"

namespace gpuferry::server {
namespace {

constexpr size_t kMaxSessions = 1024;
constexpr size_t kMaxStrangers = 256;  // connections that have shown no ticket yet
constexpr size_t kMaxUnfetched = 64;
constexpr absl::Duration kHandshakeTime = absl::Seconds(10);

// In constant time.
bool SameSecret(const std::string& a, const std::string& b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

}  // namespace

absl::StatusOr<std::unique_ptr<ShmServer>> ShmServer::Start(BufferTable& buffers,
                                                            const std::vector<std::string>& paths) {
  auto server = std::make_unique<ShmServer>(buffers);
  GF_RETURN_IF_ERROR(server->Listen("@gpuferry-" + RandomToken(16)));
  for (const std::string& path : paths) {
    GF_RETURN_IF_ERROR(CheckCanListen({.path = path}));
    GF_RETURN_IF_ERROR(server->Listen(AsFileName(path)));
  }
  server->stop_ = UniqueFd(eventfd(0, EFD_CLOEXEC));
  if (!server->stop_.valid()) return absl::ErrnoToStatus(errno, "eventfd");
  server->thread_ = std::jthread([self = server.get()] { self->ServeUntilStopped(); });
  return server;
}

ShmServer::~ShmServer() {
  if (thread_.joinable()) eventfd_write(stop_.get(), 1);
  for (const Listener& listener : listeners_) {
    if (!listener.name.starts_with('@')) unlink(listener.name.c_str());
  }
}

absl::Status ShmServer::Listen(const std::string& name) {
  GF_ASSIGN_OR_RETURN(const SocketName address, SocketName::Of(name));
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), address.get(), address.size) != 0 || listen(fd.get(), SOMAXCONN) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on " + Quote(name, 200));
  }
  std::error_code error;
  listeners_.push_back(
      {name.starts_with('@') ? name : std::filesystem::absolute(name, error).string(),
       std::move(fd)});
  return absl::OkStatus();
}

v1::OpenLocalSessionResponse ShmServer::OfferSession(const Account& account) {
  v1::OpenLocalSessionResponse secrets;
  secrets.set_session_id(RandomToken(16));
  secrets.set_ticket(RandomToken(16));
  secrets.set_proof(RandomToken(16));
  for (const Listener& listener : listeners_) secrets.add_sockets(listener.name);
  const absl::MutexLock lock(mutex_);
  // Remote clients never take up their offers, so the oldest make way.
  if (offers_.size() == kMaxSessions) offers_.pop_front();
  offers_.push_back({secrets, account.name});
  return secrets;
}

absl::StatusOr<BufferInfo> ShmServer::CreateBuffer(const Caller& caller,
                                                   const std::string& session_id,
                                                   const ArraySpec& spec) {
  const auto check = [&]() -> absl::Status {
    const Session* session = Find(caller.account, session_id);
    if (session == nullptr) {
      return absl::FailedPreconditionError(
          "a shared buffer needs the `session_id` of an open local session, and so a client on "
          "the daemon's host");
    }
    if (session->unfetched.size() < kMaxUnfetched) return absl::OkStatus();
    return absl::ResourceExhaustedError(absl::StrCat(
        "this session has ", kMaxUnfetched, " buffers whose descriptors it has not fetched"));
  };
  {
    const absl::MutexLock lock(mutex_);
    GF_RETURN_IF_ERROR(check());
  }
  UniqueFd fd;
  GF_ASSIGN_OR_RETURN(const BufferRef buffer,
                      buffers_.AllocateShared(caller.account, spec, session_id, fd));
  GF_RETURN_IF_ERROR(caller.interrupt());
  const absl::MutexLock lock(mutex_);
  GF_RETURN_IF_ERROR(check());  // The client may have gone meanwhile.
  sessions_.at(session_id).unfetched[buffer->id] = std::move(fd);
  return buffers_.Publish(buffer);
}

absl::StatusOr<BufferInfo> ShmServer::PublishPending(const BufferRef& buffer,
                                                     const std::string& session_id) {
  const absl::MutexLock lock(mutex_);
  if (Find(*buffer->account, session_id) == nullptr) {
    return absl::FailedPreconditionError("`session_id` names no open local session");
  }
  return buffers_.Publish(buffer, /*pending=*/true, session_id);
}

void ShmServer::Forget(const Account& account, const std::string& session_id,
                       const std::string& buffer_id) {
  const absl::MutexLock lock(mutex_);
  if (Session* session = Find(account, session_id)) session->unfetched.erase(buffer_id);
}

void ShmServer::EndAllOf(const Account& account) {
  const absl::MutexLock lock(mutex_);
  for (const auto& [id, session] : sessions_) {
    if (session.identity == account.name) shutdown(session.socket, SHUT_RDWR);
  }
}

ShmServer::Session* ShmServer::Find(const Account& account, const std::string& session_id) {
  const auto found = sessions_.find(session_id);
  return found != sessions_.end() && found->second.identity == account.name ? &found->second
                                                                            : nullptr;
}

void ShmServer::ServeUntilStopped() {
  std::vector<Connection> connections;
  while (true) {
    std::vector<pollfd> fds;
    fds.reserve(connections.size() + listeners_.size() + 1);
    for (const Connection& one : connections) fds.push_back({one.socket.get(), POLLIN});
    for (const Listener& one : listeners_) fds.push_back({one.socket.get(), POLLIN});
    fds.push_back({stop_.get(), POLLIN});
    poll(fds.data(), fds.size(), 1000);
    if (fds.back().revents != 0) break;

    const pollfd* next = fds.data();
    for (Connection& one : connections) {
      const bool silent = one.session_id.empty() && one.age.elapsed() > kHandshakeTime;
      if (next++->revents != 0 ? !Answer(one).ok() : silent) Close(one);
    }
    std::erase_if(connections, [](const Connection& one) { return !one.socket.valid(); });
    for (const Listener& one : listeners_) {
      if (next++->revents == 0) continue;
      UniqueFd socket(accept4(one.socket.get(), nullptr, nullptr, SOCK_CLOEXEC));
      if (!socket.valid()) {
        absl::SleepFor(absl::Milliseconds(10));  // Out of descriptors; do not spin.
        continue;
      }
      connections.push_back({std::move(socket)});
      const auto stranger = [](const Connection& other) { return other.session_id.empty(); };
      if (std::cmp_greater(std::ranges::count_if(connections, stranger), kMaxStrangers)) {
        connections.erase(std::ranges::find_if(connections, stranger));
      }
    }
  }
  for (Connection& one : connections) Close(one);
}

absl::Status ShmServer::Answer(Connection& connection) {
  const int socket = connection.socket.get();
  GF_ASSIGN_OR_RETURN(const LocalMessage message, ReceiveLocal(socket, /*with_fd=*/false));
  const absl::MutexLock lock(mutex_);
  if (!connection.session_id.empty()) {
    const auto file = sessions_.at(connection.session_id).unfetched.extract(message.text);
    return file.empty() ? SendLocal(socket, "unknown")
                        : SendLocal(socket, "ok", file.mapped().get());
  }
  const auto offer = std::ranges::find_if(offers_, [&](const Offer& one) {
    return SameSecret(one.secrets.ticket(), message.text) && one.age.elapsed() <= kHandshakeTime;
  });
  if (offer == offers_.end()) return absl::PermissionDeniedError("unknown ticket");
  if (sessions_.size() == kMaxSessions) return absl::ResourceExhaustedError("too many sessions");
  const v1::OpenLocalSessionResponse secrets = offer->secrets;
  connection.session_id = secrets.session_id();
  sessions_.emplace(connection.session_id, Session{offer->identity, socket});
  offers_.erase(offer);
  return SendLocal(socket, secrets.proof());
}

void ShmServer::Close(Connection& connection) {
  const UniqueFd socket = std::move(connection.socket);  // open for as long as a Session names it
  if (connection.session_id.empty()) return;
  {
    const absl::MutexLock lock(mutex_);
    sessions_.erase(connection.session_id);
  }
  buffers_.FreeOwnedBy(connection.session_id);
}

}  // namespace gpuferry::server
