#pragma once

// The operands and the result of a unary computation.

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/text.h"
#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/job.h"

namespace gpuferry::server {

// An array that lies in a buffer, which the job holds.
struct Resident {
  static absl::StatusOr<Resident> Whole(Job& job, std::string_view buffer_id);
  static absl::StatusOr<Resident> Part(Job& job, std::string_view buffer_id, uint64_t offset,
                                       ArraySpec spec);
  static absl::StatusOr<Resident> Part(Job& job, const v1::BufferView& view);
  // The request's `output_buffer_id` or `output_view`, if it has one.
  template <typename Request>
  static absl::StatusOr<std::optional<Resident>> OutputOf(Job& job, const Request& request) {
    if (!request.has_output_view() && !request.has_output_buffer_id()) return std::nullopt;
    absl::StatusOr<Resident> output = request.has_output_view()
                                          ? Part(job, request.output_view())
                                          : Whole(job, request.output_buffer_id());
    if (!output.ok()) return Annotate(output.status(), "output");
    return *std::move(output);
  }

  Source AsSource() const {
    return {SizeOf(spec.dtype), nullptr, bytes.data(), buffer->on_host(), buffer->shared()};
  }
  Target AsTarget() const {
    return {SizeOf(spec.dtype), nullptr, bytes.data(), buffer->on_host(), buffer->shared()};
  }

  // Refuses an operand called `name` that shares only some of its bytes with this output.
  absl::Status CheckApart(std::string_view name, const Resident& operand) const;

  const Buffer* buffer;
  ArraySpec spec;
  std::span<std::byte> bytes;
};

// A checked v1::Operand. It refers to the message's memory.
struct Operand {
  static absl::StatusOr<Operand> Resolve(Job& job, const v1::Operand& proto);

  Source AsSource();

  ArraySpec spec;
  bool typed = true;  // false for an empty list that names no dtype
  std::optional<ByteReader> values;
  std::optional<Resident> resident;
};

// Named operands of one shape.
struct Operands {
  static absl::StatusOr<Operands> Resolve(
      Job& job, const google::protobuf::Map<std::string, v1::Operand>& protos);

  absl::Status CheckApartFrom(const Resident& output) const;

  std::map<std::string, Operand> by_name;
  Shape shape;
};

// Where a result goes: into the response, or into a buffer that the response names.
class Result {
 public:
  Result(const Caller& caller, Job& job, v1::Operand& proto)
      : caller_(caller), job_(job), proto_(proto) {}
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;

  // Call one of these. `form` must be specified.
  absl::StatusOr<Target> Create(v1::ResultForm form, const ArraySpec& spec);
  Target Reuse(const Resident& output);

  // Call this once the job has settled. Publishes a new buffer; describes the buffer, if any.
  std::optional<BufferInfo> Commit();

 private:
  absl::StatusOr<Target> CreateInline(v1::ResultForm form, const ArraySpec& spec);

  const Caller& caller_;
  Job& job_;
  v1::Operand& proto_;
  Sink sink_;
  std::optional<Resident> reused_;
  BufferRef created_;
};

}  // namespace gpuferry::server
