#pragma once

// The operands and the result of a unary computation.

#include <optional>
#include <string_view>

#include "absl/status/statusor.h"

#include "gpuferry/v1/gpuferry.pb.h"
#include "server/engine/job.h"

namespace gpuferry::server {

// A checked v1::Operand. It refers to the message's memory.
struct Operand {
  static absl::StatusOr<Operand> Resolve(Job& job, const v1::Operand& proto);

  Source AsSource();

  ArraySpec spec;
  bool typed = true;  // false for an empty list that names no dtype
  std::optional<ByteReader> values;
  const std::byte* resident = nullptr;
};

// Where a result goes: into the response, or into a buffer that the response names.
class Result {
 public:
  Result(Engine& engine, Job& job, v1::Operand& proto)
      : engine_(engine), job_(job), proto_(proto) {}
  Result(const Result&) = delete;
  Result& operator=(const Result&) = delete;

  // Call one of these. `form` must be specified.
  absl::StatusOr<Target> Create(v1::ResultForm form, const ArraySpec& spec);
  Target Reuse(const Buffer& buffer);

  // Call this once the job has settled. Publishes a new buffer; describes the buffer, if any.
  std::optional<BufferInfo> Commit();

 private:
  absl::StatusOr<Target> CreateInline(v1::ResultForm form, const ArraySpec& spec);

  Engine& engine_;
  Job& job_;
  v1::Operand& proto_;
  Sink sink_;
  const Buffer* reused_ = nullptr;
  BufferRef created_;
};

}  // namespace gpuferry::server
