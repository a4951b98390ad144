#include "client/cpp/src/transport/shm/shm_session.h"

#include <poll.h>
#include <sys/stat.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/time/clock.h"

#include "gpuferry/base/local_socket.h"
#include "gpuferry/wire/conversions.h"

namespace gpuferry {
namespace {

constexpr absl::Duration kAnswerTime = absl::Seconds(5);
constexpr size_t kMaxSockets = 16;

absl::StatusOr<LocalMessage> Await(int socket, const CallOptions& options) {
  for (pollfd answer = {socket, POLLIN}; poll(&answer, 1, 20) <= 0;)
    GF_RETURN_IF_ERROR(CheckLimits(options));
  return ReceiveLocal(socket, /*with_fd=*/true);
}

// A socket on which the daemon that made `offer` has proved itself, or an invalid one.
UniqueFd TrySocket(const std::string& name, const v1::OpenLocalSessionResponse& offer,
                   const CallOptions& options) {
  const absl::StatusOr<SocketName> address = SocketName::Of(name);
  if (!address.ok()) return {};
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  while (connect(fd.get(), address->get(), address->size) != 0) {
    if (errno != EAGAIN || !CheckLimits(options).ok()) return {};
    absl::SleepFor(absl::Milliseconds(2));
  }
  if (!SendLocal(fd.get(), offer.ticket()).ok()) return {};
  const absl::StatusOr<LocalMessage> answer = Await(fd.get(), options);
  return answer.ok() && answer->text == offer.proof() ? std::move(fd) : UniqueFd();
}

}  // namespace

absl::StatusOr<std::shared_ptr<ShmSession>> ShmSession::Open(Carrier& carrier, QueueFree queue_free,
                                                             const CallOptions& options) {
  const auto offer = carrier.Ask<v1::OpenLocalSessionResponse>(
      {"OpenLocalSession"}, v1::OpenLocalSessionRequest(), options);
  if (absl::IsUnimplemented(offer.status())) {
    return absl::FailedPreconditionError("the daemon is too old to share memory");
  }
  GF_RETURN_IF_ERROR(offer.status());
  // A remote party names the sockets, so it must not also choose what is said to them.
  if (offer->ticket().size() != 32 || !std::ranges::all_of(offer->ticket(), absl::ascii_isxdigit)) {
    return absl::FailedPreconditionError("the daemon's ticket is malformed");
  }
  std::vector<std::string> names(offer->sockets().begin(), offer->sockets().end());
  names.resize(std::min(names.size(), kMaxSockets));
  // In a container, the daemon's folder may be mounted under another name.
  if (const Address& address = carrier.endpoint().address; address.is_unix()) {
    names.push_back(address.path + kLocalSocketSuffix);
  }
  const CallOptions bounded = {std::min(options.deadline, absl::Now() + kAnswerTime), options.stop};
  for (const std::string& name : names) {
    if (UniqueFd socket = TrySocket(name, *offer, bounded); socket.valid()) {
      return std::make_shared<ShmSession>(carrier, std::move(queue_free), offer->session_id(),
                                          std::move(socket));
    }
  }
  GF_RETURN_IF_ERROR(CheckLimits(options));
  return absl::FailedPreconditionError(
      "the daemon is on another host, in a container that shares no socket with this one, or at "
      "its limit of local sessions");
}

bool ShmSession::IsOpen() const {
  pollfd state = {socket_.get(), POLLRDHUP};
  return getpid() == pid_ && poll(&state, 1, 0) <= 0;
}

absl::Status ShmSession::Explain(absl::Status status) const {
  if (!(absl::IsNotFound(status) || absl::IsFailedPrecondition(status)) || IsOpen()) return status;
  return absl::UnavailableError(carrier_.endpoint().ToString() +
                                ": the daemon restarted during the call");
}

absl::StatusOr<SharedRegion> ShmSession::Create(const ArraySpec& spec, const CallOptions& options) {
  v1::CreateBufferRequest request;
  *request.mutable_spec() = ToProto(spec);
  request.set_kind(v1::MEMORY_KIND_SHARED);
  request.set_session_id(id_);
  GF_ASSIGN_OR_RETURN(const auto response,
                      carrier_.Ask<v1::CreateBufferResponse>(
                          {.method = "CreateBuffer", .changes_buffer = true}, request, options));
  GF_ASSIGN_OR_RETURN(BufferInfo info, FromProto(response.buffer()));
  absl::StatusOr<Mapping> mapping = Map(info, options);
  if (!mapping.ok()) {
    FreeLater(info);
    return mapping.status();
  }
  if (info.size_bytes > 0) {
    const std::lock_guard lock(mutex_);
    extents_[reinterpret_cast<uintptr_t>(mapping->bytes().data())] = {info.id, mapping->bytes()};
  }
  return SharedRegion{std::move(info), *std::move(mapping)};
}

absl::StatusOr<Mapping> ShmSession::Map(const BufferInfo& info, const CallOptions& options) {
  std::unique_lock lock(socket_mutex_, std::defer_lock);
  while (!lock.try_lock_for(std::chrono::milliseconds(20)))
    GF_RETURN_IF_ERROR(CheckLimits(options));
  GF_RETURN_IF_ERROR(SendLocal(socket_.get(), info.id));
  LocalMessage answer;
  // Answers come in order, so those that earlier callers gave up on come first.
  for (++unanswered_; unanswered_ > 0; --unanswered_) {
    absl::StatusOr<LocalMessage> next = Await(socket_.get(), options);
    if (absl::IsResourceExhausted(next.status())) --unanswered_;  // It came, but cut short.
    GF_ASSIGN_OR_RETURN(answer, std::move(next));
  }
  lock.unlock();
  if (struct stat file{};
      fstat(answer.fd.get(), &file) != 0 || std::cmp_less(file.st_size, info.size_bytes)) {
    return absl::InternalError("the daemon did not hand over the buffer's memory");
  }
  return Mapping::Shared(info.size_bytes, answer.fd.get());
}

void ShmSession::FreeLater(const BufferInfo& buffer) {
  Forget(buffer.id);
  queue_free_(buffer);
}

void ShmSession::Forget(const std::string& id) {
  const std::lock_guard lock(mutex_);
  std::erase_if(extents_, [&](const auto& entry) { return entry.second.id == id; });
}

std::optional<v1::BufferPosition> ShmSession::Find(std::span<const std::byte> bytes) const {
  const auto address = reinterpret_cast<uintptr_t>(bytes.data());
  const std::lock_guard lock(mutex_);
  const auto after = extents_.upper_bound(address);
  if (after == extents_.begin()) return std::nullopt;
  const auto& [start, extent] = *std::prev(after);
  if (address - start + bytes.size() > extent.bytes.size()) return std::nullopt;
  v1::BufferPosition position;
  position.set_buffer_id(extent.id);
  position.set_offset_bytes(address - start);
  return position;
}

std::span<const std::byte> ShmSession::MemoryOf(const std::string& id) const {
  const std::lock_guard lock(mutex_);
  for (const auto& [start, extent] : extents_) {
    if (extent.id == id) return extent.bytes;
  }
  return {};
}

}  // namespace gpuferry
