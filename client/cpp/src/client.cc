// Connecting, and the life of buffers. Its neighbours have the rest of Client.

#include "gpuferry/client.h"

#include "absl/time/clock.h"

#include "client/cpp/src/session.h"
#include "gpuferry/wire.h"

namespace gpuferry {
namespace {

// A destructor must not hang. A buffer that cannot be freed in this time expires instead.
constexpr absl::Duration kFreeTimeout = absl::Seconds(5);

absl::Status FreeById(Session& session, const std::string& id, const CallOptions& options) {
  v1::FreeBufferRequest request;
  request.set_buffer_id(id);
  return session.Unary<v1::FreeBufferResponse>("FreeBuffer", request, options).status();
}

}  // namespace

Buffer::Buffer(std::shared_ptr<Session> session, BufferInfo info)
    : session_(std::move(session)), info_(std::move(info)) {
  session_->renewer().Add(info_.id);
}

Buffer& Buffer::operator=(Buffer other) noexcept {
  std::swap(session_, other.session_);
  std::swap(info_, other.info_);
  return *this;
}

Buffer::~Buffer() { Free().IgnoreError(); }

absl::Status Buffer::Free() {
  const std::shared_ptr<Session> session = session_;
  if (!session) return absl::OkStatus();
  return FreeById(*session, Release().id, {.deadline = absl::Now() + kFreeTimeout});
}

BufferInfo Buffer::Release() {
  if (session_) std::exchange(session_, nullptr)->renewer().Remove(info_.id);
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

absl::StatusOr<Buffer> Client::CreateBuffer(const ArraySpec& spec,
                                            const CallOptions& options) const {
  GF_ASSIGN_OR_RETURN(BufferInfo info, session_->CreateBuffer(spec, /*pending=*/false, options));
  return Buffer(session_, std::move(info));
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
  return FreeById(*session_, id, options);
}

}  // namespace gpuferry
