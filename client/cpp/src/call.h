#pragma once

#include <functional>
#include <optional>

#include "absl/status/statusor.h"
#include "grpcpp/client_context.h"
#include "grpcpp/completion_queue.h"

#include "client/cpp/src/connections.h"
#include "client/cpp/src/operation.h"
#include "gpuferry/base/cpus.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/wire/chunk_codec.h"

namespace gpuferry {

// One RPC of an operation, as raw messages. It sends and receives at once on the caller's thread.
// Call Unary or Stream, once.
class Call {
 public:
  enum Kind {
    kPlain,
    // Cancelled outright, such a call could leave a buffer whose id nobody knows, or still be
    // writing when the user's next call starts. So it gets a moment to end in order.
    kChangesBuffer,
  };
  // Gives the next message, or nothing after the last.
  using Producer = std::function<std::optional<absl::Cord>()>;
  // An error cancels the call and becomes its result.
  using Consumer = std::function<absl::Status(const absl::Cord&)>;

  // How long to wait by spinning, where the client allows it: for most calls; and for those that
  // leave this process nothing else to do.
  static constexpr absl::Duration kShortSpin = absl::Microseconds(500);
  static constexpr absl::Duration kLongSpin = SpinPermit::kLongest;

  // `method` is one of GpuFerry's, or a whole path.
  Call(Connections& connections, Operation& operation, const char* method, Kind kind = kPlain);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;
  ~Call();

  absl::Status Unary(const absl::Cord& request, google::protobuf::MessageLite& response,
                     absl::Duration spin = kShortSpin);
  absl::Status Unary(const google::protobuf::MessageLite& request,
                     google::protobuf::MessageLite& response, absl::Duration spin = kShortSpin);
  absl::Status Stream(const Producer& produce, const Consumer& consume);
  // For a stream with one request.
  absl::Status Stream(const google::protobuf::MessageLite& request, const Consumer& consume);

 private:
  void NewContext();
  absl::Status TryUnary(const absl::Cord& request, google::protobuf::MessageLite& response,
                        absl::Duration spin);
  // Waits for the next completion, and cancels the call if the operation should stop.
  void* Next(bool& ok);
  // True if the next completion came within `patience`.
  bool Spin(absl::Duration patience);
  void Abort(absl::Status why);
  absl::Status Outcome(const grpc::Status& status) const;

  Connections& connections_;
  Operation& operation_;
  const std::string method_;
  const absl::Duration grace_;
  const Connections::Lease channel_;
  grpc::CompletionQueue queue_;
  std::optional<grpc::ClientContext> context_;
  absl::Time give_up_ = absl::InfiniteFuture();
  absl::Status stopping_;  // why the call is ending early
  bool cancelled_ = false;
};

// A call that is a whole operation.
template <typename Response>
absl::StatusOr<Response> CallUnary(Connections& connections, const char* method,
                                   const google::protobuf::MessageLite& request,
                                   const CallOptions& options, Call::Kind kind = Call::kPlain) {
  Operation operation(options);
  Response response;
  GF_RETURN_IF_ERROR(Call(connections, operation, method, kind).Unary(request, response));
  return response;
}

}  // namespace gpuferry
