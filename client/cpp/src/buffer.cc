#include "gpuferry/buffer.h"

#include "absl/time/clock.h"

#include "client/cpp/src/routing/daemon_connection.h"

namespace gpuferry {

Buffer::Buffer(std::shared_ptr<DaemonConnection> daemon, BufferInfo info,
               std::shared_ptr<SharedRegion> region)
    : daemon_(std::move(daemon)), info_(std::move(info)), region_(std::move(region)) {
  if (!region_) daemon_->keeper().Add(info_.id);
}

std::span<std::byte> Buffer::bytes() const {
  return region_ ? region_->mapping.bytes() : std::span<std::byte>();
}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(daemon_, other.daemon_);
  std::swap(info_, other.info_);
  std::swap(region_, other.region_);
  return *this;
}

Buffer::~Buffer() {
  if (const auto daemon = daemon_) daemon->keeper().FreeLater(Release());
}

absl::Status Buffer::Free() {
  const std::shared_ptr<DaemonConnection> daemon = daemon_;
  if (!daemon) return absl::OkStatus();
  const BufferInfo info = Release();
  absl::Status status = daemon->FreeBuffers({&info.id, 1}, {absl::Now() + absl::Seconds(5)});
  if (!status.ok() && !absl::IsNotFound(status)) daemon->keeper().FreeLater(info);
  return status;
}

BufferInfo Buffer::Release() {
  if (const auto daemon = std::exchange(daemon_, nullptr)) {
    daemon->keeper().Remove(info_.id);
    // Before it is unmapped, since the addresses may then be used for something else.
    if (const auto shm = daemon->shm(); shm && region_) shm->Forget(info_.id);
  }
  region_.reset();
  return std::exchange(info_, {});
}

}  // namespace gpuferry
