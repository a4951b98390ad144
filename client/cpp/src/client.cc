// Connecting, and the life of buffers. Its neighbours have the rest of Client.

#include "gpuferry/client.h"

#include "absl/time/clock.h"

#include "client/cpp/src/session.h"
#include "gpuferry/wire.h"

namespace gpuferry {
namespace {

// A destructor must not hang. A buffer that cannot be freed in this time expires instead.
constexpr absl::Duration kFreeTimeout = absl::Seconds(5);

}  // namespace

Buffer::Buffer(std::shared_ptr<Session> session, BufferInfo info,
               std::shared_ptr<SharedRegion> region)
    : session_(std::move(session)), info_(std::move(info)), region_(std::move(region)) {
  if (!region_) session_->renewer().Add(info_.id);
}

std::span<std::byte> Buffer::bytes() const {
  return region_ ? region_->mapping.bytes() : std::span<std::byte>();
}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(session_, other.session_);
  std::swap(info_, other.info_);
  std::swap(region_, other.region_);
  return *this;
}

Buffer::~Buffer() { Free().IgnoreError(); }

absl::Status Buffer::Free() {
  const std::shared_ptr<Session> session = session_;
  if (!session) return absl::OkStatus();
  return session->FreeBuffer(Release().id, {.deadline = absl::Now() + kFreeTimeout});
}

BufferInfo Buffer::Release() {
  if (const std::shared_ptr<Session> session = std::exchange(session_, nullptr)) {
    session->renewer().Remove(info_.id);
    // Before it is unmapped, since the addresses may then be used for something else.
    if (const auto local = session->local(); local && region_) local->link->Forget(info_.id);
  }
  region_.reset();
  return std::exchange(info_, {});
}

absl::StatusOr<Client> Client::Connect(const ClientOptions& options) {
  GF_ASSIGN_OR_RETURN(auto session, Session::Connect(options));
  return Client(std::move(session));
}

const std::string& Client::address() const { return session_->connections().address(); }

absl::StatusOr<v1::GetServerInfoResponse> Client::GetServerInfo(const CallOptions& options) const {
  return session_->Unary<v1::GetServerInfoResponse>("GetServerInfo", v1::GetServerInfoRequest(),
                                                    options);
}

absl::Status Client::CheckSharedMemory(const CallOptions& options) const {
  return session_->OpenLocal(options).status();
}

std::optional<MemoryKind> Client::KindOf(std::span<const std::byte> bytes) const {
  const auto local = session_->local();
  if (local && local->link->IsOpen() && local->link->Find(bytes)) return MemoryKind::kShared;
  return std::nullopt;
}

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec,
                                            const CallOptions& options) const {
  return CreateBuffer(spec, MemoryKind::kDevice, options);
}

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                            const CallOptions& options) const {
  if (kind != MemoryKind::kShared) {
    GF_ASSIGN_OR_RETURN(BufferInfo info,
                        session_->CreateBuffer(spec, kind, /*pending=*/false, options));
    return Buffer(session_, std::move(info));
  }
  GF_ASSIGN_OR_RETURN(const auto local, session_->OpenLocal(options));
  GF_ASSIGN_OR_RETURN(SharedRegion made, local->link->Create(spec, options));
  const auto region = std::make_shared<SharedRegion>(std::move(made));
  return Buffer(session_, region->info, region);
}

absl::StatusOr<BufferInfo> Client::GetBuffer(const std::string& id,
                                             const CallOptions& options) const {
  v1::GetBufferRequest request;
  request.set_buffer_id(id);
  GF_ASSIGN_OR_RETURN(const auto response,
                      session_->Unary<v1::GetBufferResponse>("GetBuffer", request, options));
  return FromProto(response.buffer());
}

absl::StatusOr<std::vector<BufferInfo>> Client::ListBuffers(const CallOptions& options) const {
  std::vector<BufferInfo> buffers;
  v1::ListBuffersRequest request;
  request.set_page_size(1000);
  do {
    GF_ASSIGN_OR_RETURN(const auto page,
                        session_->Unary<v1::ListBuffersResponse>("ListBuffers", request, options));
    for (const v1::Buffer& buffer : page.buffers()) {
      GF_ASSIGN_OR_RETURN(buffers.emplace_back(), FromProto(buffer));
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return buffers;
}

absl::Status Client::RenewBuffer(const std::string& id, const CallOptions& options) const {
  v1::RenewBuffersRequest request;
  request.add_buffer_ids(id);
  GF_ASSIGN_OR_RETURN(const auto response,
                      session_->Unary<v1::RenewBuffersResponse>("RenewBuffers", request, options));
  // GetBuffer says why it is missing.
  return response.missing_buffer_ids().empty() ? absl::OkStatus() : GetBuffer(id, options).status();
}

absl::Status Client::FreeBuffer(const std::string& id, const CallOptions& options) const {
  return session_->FreeBuffer(id, options);
}

}  // namespace gpuferry
