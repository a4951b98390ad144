#pragma once

// Conversions between the project's own types and those of the protocol.

#include "absl/status/statusor.h"

#include "gpuferry/array.h"
#include "gpuferry/base/reduction.h"
#include "gpuferry/buffer_info.h"
#include "gpuferry/measuring.h"
#include "gpuferry/timing.h"
#include "gpuferry/v1/gpuferry.pb.h"

namespace gpuferry {

// The newest revision in gpuferry.proto.
inline constexpr uint32_t kRevision = 1;

inline constexpr char kServiceName[] = "gpuferry.v1.GpuFerry";

// "Upload" gives "/gpuferry.v1.GpuFerry/Upload".
inline std::string MethodPath(const std::string& method) {
  return std::string("/") + kServiceName + "/" + method;
}

v1::Dtype ToProto(Dtype dtype);
absl::StatusOr<Dtype> FromProto(v1::Dtype dtype);

v1::ArraySpec ToProto(const ArraySpec& spec);
absl::StatusOr<ArraySpec> FromProto(const v1::ArraySpec& spec);

v1::MemoryKind ToProto(MemoryKind kind);
absl::StatusOr<MemoryKind> FromProto(v1::MemoryKind kind);

v1::Buffer ToProto(const BufferInfo& info);
absl::StatusOr<BufferInfo> FromProto(const v1::Buffer& buffer);

v1::Timing ToProto(const Timing& timing);
Timing FromProto(const v1::Timing& timing);

v1::Scalar ToProto(const Scalar& scalar);
absl::StatusOr<Scalar> FromProto(const v1::Scalar& scalar);

v1::Partial ToProto(const Partial& partial);
absl::StatusOr<Partial> FromProto(const v1::Partial& partial);

v1::Statistics ToProto(const Statistics& statistics);
Statistics FromProto(const v1::Statistics& statistics);

// Applies the defaults.
Repeats RepeatsOf(const v1::MeasureTransfersRequest& request);

// Sets `shape` and `zero_dim` of an inline operand, in the shortest form.
void SetShape(const Shape& shape, v1::Operand& operand);

}  // namespace gpuferry
