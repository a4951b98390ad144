#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

#include "client/cpp/src/call.h"
#include "client/cpp/src/connections.h"
#include "client/cpp/src/renewer.h"
#include "gpuferry/buffer_info.h"
#include "gpuferry/options.h"
#include "gpuferry/status_macros.h"

namespace gpuferry {

// What the copies of a Client and its buffers share. Thread-safe.
class Session {
 public:
  static absl::StatusOr<std::shared_ptr<Session>> Connect(const ClientOptions& options);

  Session(const Address& address, int connections) : connections_(address, connections) {}

  Connections& connections() { return connections_; }
  Renewer& renewer() { return *renewer_; }
  int max_stripes() const { return max_stripes_; }

  template <typename Response>
  absl::StatusOr<Response> Unary(const char* method, const google::protobuf::MessageLite& request,
                                 const CallOptions& options, Call::Kind kind = Call::kPlain) {
    Operation operation(options);
    Response response;
    GF_RETURN_IF_ERROR(Call(connections_, operation, method, kind).Unary(request, response));
    return response;
  }

  absl::StatusOr<BufferInfo> CreateBuffer(const ArraySpec& spec, bool pending,
                                          const CallOptions& options);

 private:
  Connections connections_;
  std::optional<Renewer> renewer_;
  int max_stripes_ = 1;
};

}  // namespace gpuferry
