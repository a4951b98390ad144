// Transforms one line at a time, in double precision.

#include <bit>
#include <complex>
#include <numbers>
#include <span>
#include <utility>

#include "server/device/cpu/libraries/routines.h"

namespace gpuferry::server::on_cpu {
namespace {

using Number = std::complex<double>;

constexpr int64_t kElementsPerTask = 1 << 18;

// The operator checks each product for NaN.
Number Times(Number a, Number b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

// exp(-pi i numerator / denominator)
Number HalfTurns(int64_t numerator, int64_t denominator) {
  return std::polar(
      1.0, -std::numbers::pi * static_cast<double>(numerator) / static_cast<double>(denominator));
}

// The forward transform of one length: by radix 2, or else as Bluestein's convolution. It is a view
// of scratch memory.
class LineTransform {
 public:
  static absl::StatusOr<LineTransform> Create(int64_t length, const Work& work) {
    const bool direct = std::has_single_bit<uint64_t>(length);
    const auto padded =
        static_cast<int64_t>(direct ? length : std::bit_ceil<uint64_t>(2 * length - 1));
    GF_ASSIGN_OR_RETURN(Number* const memory,
                        work.Scratch((direct ? 2 * padded : 3 * padded + length) * sizeof(Number)));
    const LineTransform transform(length, padded, memory);
    GF_RETURN_IF_ERROR(work.enqueue([transform] { transform.FillTables(); }));
    return transform;
  }

  std::span<Number> line() const { return {memory_, static_cast<size_t>(length_)}; }
  int64_t padded() const { return padded_; }

  void Run() const {
    Number* const x = memory_;
    if (length_ == padded_) return Radix2(x);
    for (int64_t i = 0; i < padded_; ++i) x[i] = i < length_ ? Times(x[i], chirp()[i]) : 0;
    Radix2(x);
    for (int64_t i = 0; i < padded_; ++i) x[i] = std::conj(Times(x[i], filter()[i]));
    Radix2(x);
    for (int64_t i = 0; i < length_; ++i) x[i] = Times(std::conj(x[i]), chirp()[i]);
  }

 private:
  LineTransform(int64_t length, int64_t padded, Number* memory)
      : length_(length), padded_(padded), memory_(memory) {}

  // Those for joining two halves of length h start at h.
  Number* twiddles() const { return memory_ + padded_; }
  Number* filter() const { return memory_ + 2 * padded_; }
  Number* chirp() const { return memory_ + 3 * padded_; }

  void FillTables() const {
    const int64_t half = padded_ / 2;
    Number* const last = twiddles() + half;
    for (int64_t i = 0; i < half; ++i) {
      // A quarter turn is exact in this way.
      last[i] = 2 * i < half ? HalfTurns(i, half) : Times(last[i - half / 2], {0, -1});
    }
    for (int64_t i = half - 1; i > 0; --i) twiddles()[i] = twiddles()[2 * i];
    if (length_ == padded_) return;
    std::fill_n(filter(), padded_, 0);
    for (int64_t i = 0; i < length_; ++i) {
      chirp()[i] = HalfTurns(i * i % (2 * length_), length_);
      filter()[i] = filter()[(padded_ - i) % padded_] =
          std::conj(chirp()[i]) / static_cast<double>(padded_);
    }
    Radix2(filter());
  }

  void Radix2(Number* x) const {
    for (int64_t i = 1, reversed = 0; i < padded_; ++i) {
      int64_t bit = padded_ / 2;
      for (; (reversed & bit) != 0; bit /= 2) reversed ^= bit;
      reversed |= bit;
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (int64_t half = 1; half < padded_; half *= 2) {
      const Number* const factors = twiddles() + half;
      for (Number* low = x; low < x + padded_; low += 2 * half) {
        for (int64_t i = 0; i < half; ++i) {
          const Number odd = Times(low[half + i], factors[i]);
          low[half + i] = low[i] - odd;
          low[i] += odd;
        }
      }
    }
  }

  int64_t length_;
  int64_t padded_;
  Number* memory_;
};

// The lines along the middle axis of (outer, length, inner).
struct Lines {
  Lines(const RoutineOperand& operand, int axis)
      : data(Batch(operand)[0]),
        dtype(operand.dtype),
        length(operand.layout.shape[axis]),
        inner(Layout::Dense(operand.layout.shape).strides[axis]) {}

  // Calls `visit` with each position in the line, and the element there.
  template <typename Visit>
  void ForEach(int64_t line, Visit visit) const {
    const auto walk = [&]<typename T>(T* elements) {
      elements += line / inner * length * inner + line % inner;
      for (int64_t i = 0; i < length; ++i) visit(i, elements[i * inner]);
    };
    if (dtype == Dtype::kFloat32) walk(static_cast<float*>(data));
    if (dtype == Dtype::kFloat64) walk(static_cast<double*>(data));
    if (dtype == Dtype::kComplex64) walk(static_cast<std::complex<float>*>(data));
    if (dtype == Dtype::kComplex128) walk(static_cast<Number*>(data));
  }

  Address data;
  Dtype dtype;
  int64_t length;
  int64_t inner;
};

// The two may be the same. The inverse is the conjugate of the conjugate's transform.
absl::Status TransformAxis(const RoutineOperand& input, const RoutineOperand& output, int axis,
                           bool inverse, const Work& work) {
  const Lines from(input, axis), to(output, axis);
  const int64_t length = std::max(from.length, to.length);
  GF_ASSIGN_OR_RETURN(const LineTransform transform, LineTransform::Create(length, work));
  const auto run = [=](int64_t line) {
    const std::span<Number> x = transform.line();
    from.ForEach(line, [&](int64_t i, Number value) { x[i] = inverse ? std::conj(value) : value; });
    for (int64_t i = from.length; i < length; ++i) x[i] = std::conj(x[length - i]);
    transform.Run();
    to.ForEach(line, [&]<typename T>(int64_t i, T& element) {
      if constexpr (std::is_floating_point_v<T>) {
        element = static_cast<T>(x[i].real());
      } else {
        element = static_cast<T>(inverse ? std::conj(x[i]) : x[i]);
      }
    });
  };
  return InPieces(input.layout.size() / from.length, kElementsPerTask / transform.padded(),
                  work.workbench, [&](int64_t first, int64_t count) {
                    return work.enqueue([=] {
                      for (int64_t line = first; line < first + count; ++line) run(line);
                    });
                  });
}

}  // namespace

absl::Status Queue(const FourierTransform& transform, const Work& work) {
  RoutineOperand from = work.call.inputs[0];
  const RoutineOperand& result = work.call.results[0];
  const int last = from.layout.rank() - 1;
  // The last axis is where real numbers turn into complex ones, or back.
  if (IsComplex(result.dtype)) {
    for (int axis = last; axis > 0; --axis, from = result) {
      GF_RETURN_IF_ERROR(TransformAxis(from, result, axis, transform.inverse, work));
    }
    return absl::OkStatus();
  }
  RoutineOperand middle = {from.dtype, nullptr, Layout::Dense(from.layout.shape)};
  if (last > 1) {
    GF_ASSIGN_OR_RETURN(middle.data,
                        work.workbench.Scratch(from.layout.size() * SizeOf(from.dtype)));
  }
  for (int axis = 1; axis <= last; ++axis, from = middle) {
    GF_RETURN_IF_ERROR(
        TransformAxis(from, axis == last ? result : middle, axis, transform.inverse, work));
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server::on_cpu
