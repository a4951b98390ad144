#include "gpuferry/wire/conversions.h"

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"

namespace gpuferry {

static_assert(static_cast<int>(Dtype::kComplex128) == v1::Dtype_MAX);

v1::Dtype ToProto(Dtype dtype) { return static_cast<v1::Dtype>(dtype); }

absl::StatusOr<Dtype> FromProto(v1::Dtype dtype) {
  if (dtype == v1::DTYPE_UNSPECIFIED) {
    return absl::InvalidArgumentError("no dtype was given; set one, such as DTYPE_FLOAT32");
  }
  if (!v1::Dtype_IsValid(dtype)) {
    return absl::InvalidArgumentError(
        absl::StrCat("unknown dtype number ", static_cast<int>(dtype)));
  }
  return static_cast<Dtype>(dtype);
}

v1::ArraySpec ToProto(const ArraySpec& spec) {
  v1::ArraySpec proto;
  proto.set_dtype(ToProto(spec.dtype));
  proto.mutable_shape()->Assign(spec.shape.begin(), spec.shape.end());
  return proto;
}

absl::StatusOr<ArraySpec> FromProto(const v1::ArraySpec& spec) {
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(spec.dtype()));
  return ArraySpec{dtype, {spec.shape().begin(), spec.shape().end()}};
}

v1::MemoryKind ToProto(MemoryKind kind) { return static_cast<v1::MemoryKind>(kind); }

absl::StatusOr<MemoryKind> FromProto(v1::MemoryKind kind) {
  if (kind == v1::MEMORY_KIND_UNSPECIFIED) return MemoryKind::kDevice;
  if (v1::MemoryKind_IsValid(kind)) return static_cast<MemoryKind>(kind);
  return absl::InvalidArgumentError(absl::StrCat("unknown memory kind ", static_cast<int>(kind)));
}

v1::Buffer ToProto(const BufferInfo& info) {
  v1::Buffer proto;
  proto.set_id(info.id);
  *proto.mutable_spec() = ToProto(info.spec);
  proto.set_size_bytes(info.size_bytes);
  proto.set_expires_in_ms(absl::ToDoubleMilliseconds(info.expires_in));
  proto.set_pending(info.pending);
  proto.set_kind(ToProto(info.kind));
  return proto;
}

absl::StatusOr<BufferInfo> FromProto(const v1::Buffer& buffer) {
  GF_ASSIGN_OR_RETURN(ArraySpec spec, FromProto(buffer.spec()));
  GF_ASSIGN_OR_RETURN(const uint64_t size, spec.SizeBytes());
  GF_ASSIGN_OR_RETURN(const MemoryKind kind, FromProto(buffer.kind()));
  return BufferInfo{buffer.id(),
                    std::move(spec),
                    size,
                    absl::Milliseconds(buffer.expires_in_ms()),
                    buffer.pending(),
                    kind};
}

v1::Timing ToProto(const Timing& timing) {
  v1::Timing proto;
  proto.set_backend(timing.backend);
  proto.set_total_ms(absl::ToDoubleMilliseconds(timing.total));
  proto.set_wait_ms(absl::ToDoubleMilliseconds(timing.wait));
  proto.set_network_ms(absl::ToDoubleMilliseconds(timing.network));
  proto.set_staging_ms(absl::ToDoubleMilliseconds(timing.staging));
  proto.set_copy_in_ms(absl::ToDoubleMilliseconds(timing.copy_in));
  proto.set_kernel_ms(absl::ToDoubleMilliseconds(timing.kernel));
  proto.set_copy_out_ms(absl::ToDoubleMilliseconds(timing.copy_out));
  proto.set_compile_ms(absl::ToDoubleMilliseconds(timing.compile));
  return proto;
}

Timing FromProto(const v1::Timing& timing) {
  return {.backend = timing.backend(),
          .total = absl::Milliseconds(timing.total_ms()),
          .wait = absl::Milliseconds(timing.wait_ms()),
          .network = absl::Milliseconds(timing.network_ms()),
          .staging = absl::Milliseconds(timing.staging_ms()),
          .copy_in = absl::Milliseconds(timing.copy_in_ms()),
          .kernel = absl::Milliseconds(timing.kernel_ms()),
          .copy_out = absl::Milliseconds(timing.copy_out_ms()),
          .compile = absl::Milliseconds(timing.compile_ms())};
}

v1::Scalar ToProto(const Scalar& scalar) {
  v1::Scalar proto;
  if (const auto* real = std::get_if<double>(&scalar)) proto.set_float_value(*real);
  if (const auto* integer = std::get_if<int64_t>(&scalar)) proto.set_int_value(*integer);
  if (const auto* truth = std::get_if<bool>(&scalar)) proto.set_bool_value(*truth);
  return proto;
}

absl::StatusOr<Scalar> FromProto(const v1::Scalar& scalar) {
  if (scalar.has_float_value()) return Scalar(scalar.float_value());
  if (scalar.has_int_value()) return Scalar(scalar.int_value());
  if (scalar.has_bool_value()) return Scalar(scalar.bool_value());
  return absl::InvalidArgumentError("the scalar has no value");
}

v1::Partial ToProto(const Partial& partial) {
  v1::Partial proto;
  proto.set_reduction(static_cast<v1::Reduction>(partial.reduction));
  proto.set_dtype(ToProto(partial.dtype));
  proto.set_element_count(partial.count);
  *proto.mutable_value() =
      ToProto(IsFloat(partial.dtype) ? Scalar(partial.real) : Scalar(partial.integer));
  return proto;
}

absl::StatusOr<Partial> FromProto(const v1::Partial& partial) {
  GF_ASSIGN_OR_RETURN(const Dtype dtype, FromProto(partial.dtype()));
  if (SizeOf(dtype) > 8) return absl::DataLossError("a reduction cannot be complex");
  Partial result(static_cast<Reduction>(partial.reduction()), dtype);
  result.count = partial.element_count();
  result.real = partial.value().float_value();
  result.integer = partial.value().int_value();
  return result;
}

v1::Statistics ToProto(const Statistics& statistics) {
  v1::Statistics proto;
  proto.set_count(statistics.count);
  proto.set_mean_ms(statistics.mean_ms);
  proto.set_min_ms(statistics.min_ms);
  proto.set_median_ms(statistics.median_ms);
  proto.set_p99_ms(statistics.p99_ms);
  proto.set_max_ms(statistics.max_ms);
  proto.set_stddev_ms(statistics.stddev_ms);
  return proto;
}

Statistics FromProto(const v1::Statistics& statistics) {
  return {.count = statistics.count(),
          .mean_ms = statistics.mean_ms(),
          .min_ms = statistics.min_ms(),
          .median_ms = statistics.median_ms(),
          .p99_ms = statistics.p99_ms(),
          .max_ms = statistics.max_ms(),
          .stddev_ms = statistics.stddev_ms()};
}

Repeats RepeatsOf(const v1::MeasureTransfersRequest& request) {
  Repeats repeats = request.sizes_bytes_size() == 1 ? Repeats{kDefaultIterations, 3} : Repeats{};
  if (request.has_iterations()) repeats.iterations = request.iterations();
  if (request.has_warmup()) repeats.warmup = request.warmup();
  return repeats;
}

void SetShape(const Shape& shape, v1::Operand& operand) {
  operand.set_zero_dim(shape.empty());
  if (shape.size() > 1) operand.mutable_shape()->Assign(shape.begin(), shape.end());
}

}  // namespace gpuferry
