#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

#include "gpuferry/array_ref.h"
#include "gpuferry/buffer.h"
#include "gpuferry/end_to_end.h"
#include "gpuferry/expression.h"
#include "gpuferry/measuring.h"
#include "gpuferry/options.h"
#include "gpuferry/program.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

class Router;

// Talks to one daemon, or spreads its work over several; docs/several-daemons.md says how, and
// which calls it retries. Thread-safe; copies share their connections. Not for use after fork.
//
// Each function blocks until it is done, and uses the caller's memory only until it returns. After
// an error its output holds a mixture of old and new bytes, even within an element; no buffer has
// been created, and the client is still usable. gpuferry.proto lists the status codes.
//
// A cancelled call waits up to a second for the daemon to stop writing a buffer or shared memory.
// A daemon that freezes while it is being sent data delays the return past any deadline, since gRPC
// still holds the caller's memory: by up to 40 s over TCP, and until it thaws on a Unix socket.
class Client {
 public:
  // Fails unless a daemon answers.
  static absl::StatusOr<Client> Connect(const ClientOptions& options = {});

  // OK if each address reports SERVING through gRPC's health service. It sends no token.
  static absl::Status CheckHealth(const ClientOptions& options = {});

  // As it was given.
  const std::string& address() const;

  struct Daemon {
    std::string address;
    absl::Status status;  // of the last contact
    bool home = false;    // It gets new buffers, benchmarks and GetServerInfo.
  };
  std::vector<Daemon> daemons() const;
  // A client of the home daemon alone, whose address() names it. It repeats no call.
  Client Home(const CallOptions& options = {}) const;
  // Likewise for each daemon, or why it cannot be reached.
  std::vector<absl::StatusOr<Client>> Each(const CallOptions& options = {}) const;

  absl::StatusOr<v1::GetServerInfoResponse> GetServerInfo(const CallOptions& options = {}) const;
  // With the GPU's temperature, errors and the like, which may take up to 2 seconds.
  absl::StatusOr<v1::GetServerInfoResponse> GetServerInfoWithReadings(
      const CallOptions& options = {}) const;
  // On the home daemon; docs/sharing.md has the rules. Evicting gives what the identity held.
  absl::StatusOr<v1::ListIdentitiesResponse> ListIdentities(const CallOptions& options = {}) const;
  absl::StatusOr<v1::EvictIdentityResponse> EvictIdentity(const std::string& name,
                                                          const CallOptions& options = {}) const;

  // OK if memory can be shared with the daemon, and otherwise the reason why not.
  absl::Status CheckSharedMemory(const CallOptions& options = {}) const;
  // OK if calls take direct connections, and otherwise the reason why they take gRPC.
  absl::Status CheckDirect(const CallOptions& options = {}) const;
  // kShared if `bytes` lie in one of this client's shared buffers; nothing for ordinary memory.
  std::optional<MemoryKind> KindOf(std::span<const std::byte> bytes) const;

  // The buffer reads as zero, and is on the device unless `kind` says otherwise.
  absl::StatusOr<Buffer> CreateBuffer(const ArraySpec& spec, MemoryKind kind,
                                      const CallOptions& options = {}) const;
  absl::StatusOr<Buffer> CreateBuffer(const ArraySpec& spec, const CallOptions& options = {}) const;
  // For a result on the device: it is neither listed nor readable until all of it has been written,
  // and a write that fails discards it. A daemon of revision 0 makes an ordinary buffer.
  absl::StatusOr<Buffer> CreatePendingBuffer(const ArraySpec& spec,
                                             const CallOptions& options = {}) const;
  absl::StatusOr<BufferInfo> GetBuffer(const std::string& id,
                                       const CallOptions& options = {}) const;
  absl::StatusOr<std::vector<BufferInfo>> ListBuffers(const CallOptions& options = {}) const;
  absl::Status RenewBuffer(const std::string& id, const CallOptions& options = {}) const;
  absl::Status FreeBuffer(const std::string& id, const CallOptions& options = {}) const;

  // Into a new buffer.
  absl::StatusOr<Buffer> Upload(const Input& from, MemoryKind kind,
                                const CallOptions& options = {}) const;
  absl::StatusOr<Buffer> Upload(const Input& from, const CallOptions& options = {}) const;

  // Both sides have one dtype and one size; their shapes may differ.
  absl::Status UploadInto(const Input& from, const BufferInfo& to,
                          const CallOptions& options = {}) const;
  absl::Status Download(const BufferInfo& from, const Output& to,
                        const CallOptions& options = {}) const;
  absl::Status Copy(const BufferInfo& from, const BufferInfo& to,
                    const CallOptions& options = {}) const;

  // Part of a buffer, as plain bytes.
  absl::Status UploadRange(std::span<const std::byte> from, const BufferInfo& to, uint64_t offset,
                           const CallOptions& options = {}) const;
  absl::Status DownloadRange(const BufferInfo& from, uint64_t offset, std::span<std::byte> to,
                             const CallOptions& options = {}) const;

  // out = a * b + c, rounded once. All four have one dtype, float32 or float64, and one shape; but
  // a 0-d operand stands for each element, and promotes as in an expression. `out` may overlap the
  // operands. Arrays in the caller's memory may exceed the GPU's.
  absl::Status FusedMultiplyAdd(const Input& a, const Input& b, const Input& c, const Output& out,
                                const CallOptions& options = {}) const;

  // Runs a program, such as "m = mean(x, axis=0); m, (x - m).T @ w", with its arrays whole on the
  // device. An error in it starts with "column N: " or "line L, column N: ".
  absl::StatusOr<Results<OwnedArray>> EvaluateProgram(const std::string& program,
                                                      const Arguments& arguments = {},
                                                      const CallOptions& options = {}) const;
  absl::StatusOr<Results<Buffer>> EvaluateProgramToBuffers(const std::string& program,
                                                           const Arguments& arguments = {},
                                                           const CallOptions& options = {}) const;
  // On the home daemon.
  absl::StatusOr<ArraySession> OpenSession(const CallOptions& options = {}) const;

  // Evaluate, EvaluateToBuffer and Reduce take any program with one result. An element-wise one,
  // such as "where(x > 0, x * k, 0)", perhaps inside sum, mean, min or max, is streamed if it has
  // up to 16 real arrays of one shape or 0-d. These may then exceed the GPU's memory.
  //
  // `out` has the result's shape and dtype. It may overlap the arrays.
  absl::Status Evaluate(const std::string& expression, const Arguments& arguments,
                        const Output& out, const CallOptions& options = {}) const;
  // These two make a buffer on the device for the result. On buffers that is one round trip, which
  // also frees the buffers that were dropped: `y = *client.EvaluateToBuffer("y * 2", {{"y", y}})`.
  absl::StatusOr<Buffer> EvaluateToBuffer(const std::string& expression, const Arguments& arguments,
                                          const CallOptions& options = {}) const;
  absl::StatusOr<Buffer> FusedMultiplyAddToBuffer(const Input& a, const Input& b, const Input& c,
                                                  const CallOptions& options = {}) const;
  // For a reduction, or another program whose result is 0-d.
  absl::StatusOr<Number> Reduce(const std::string& expression, const Arguments& arguments,
                                const CallOptions& options = {}) const;
  // Checks an expression that can be streamed, and moves no data. See NeedsWholeArrays.
  absl::StatusOr<ResultType> CheckExpression(const std::string& expression,
                                             const Arguments& arguments,
                                             const CallOptions& options = {}) const;

  // Streams each item through an expression. `fixed` has scalars, 0-d arrays, and buffers of the
  // items' shape. Both callbacks run on this thread. `deliver` gets the results in order while up
  // to 1,024 later items, or 512 MiB, are under way. So `next` must not wait for a result.
  //
  // The first error, from a callback too, ends it with "item N: " once all earlier results have
  // been delivered. The `out` of later items may have been written. There is no progress callback.
  absl::Status Map(const std::string& expression, const Arguments& fixed, const ItemSource& next,
                   const ItemSink& deliver, const CallOptions& options = {}) const;

  // Has the daemon time its own link. `on_size` runs on this thread as each size finishes.
  absl::Status MeasureTransfers(
      const v1::MeasureTransfersRequest& request,
      const std::function<void(const v1::MeasureTransfersResponse&)>& on_size,
      const CallOptions& options = {}) const;
  absl::StatusOr<v1::MeasureOverlapResponse> MeasureOverlap(
      const v1::MeasureOverlapRequest& request, const CallOptions& options = {}) const;
  // Times uploads and downloads of `size` bytes from here, on each path that the transport
  // allows. DATA_LOSS if the data changes.
  absl::StatusOr<std::vector<EndToEnd>> MeasureEndToEnd(uint64_t size, const Repeats& repeats = {},
                                                        const CallOptions& options = {}) const;

 private:
  explicit Client(std::shared_ptr<Router> router) : router_(std::move(router)) {}

  std::shared_ptr<Router> router_;
};

}  // namespace gpuferry
