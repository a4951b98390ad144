// numpy.fft.

#include <algorithm>
#include <array>
#include <cmath>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/linalg/matrices.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace linalg {
namespace {

// One transform cannot be cancelled.
constexpr int64_t kMaxPoints = int64_t{1} << 30;
constexpr size_t kMaxAxesAtOnce = 3;

// The real side is that of the last of the steps.
enum Kind { kForward, kInverse, kFromReal, kToReal };

struct Step {
  int axis;
  int64_t length;
};
using Steps = std::vector<Step>;

// Cuts the axis, or pads it with zeros.
Tensor Resized(const Tensor& x, int axis, int64_t length) {
  if (length <= x.shape()[axis]) return Narrow(x, axis, 0, length);
  Extents padding = x.shape();
  padding[axis] = length - padding[axis];
  return x.graph().Concat(std::array{x, Full(x.graph(), padding, 0, x.dtype())}, axis);
}

// The element at `first` comes first.
Tensor Rotated(const Tensor& x, int axis, int64_t first) {
  if (first == 0) return x;
  return x.graph().Concat(
      std::array{Narrow(x, axis, first, x.shape()[axis] - first), Narrow(x, axis, 0, first)}, axis);
}

// The spectrum of real numbers is Hermitian at the last axis's frequencies 0 and length / 2. NumPy
// ignores the part that is not, but cuFFT's result would be undefined.
Tensor MadeHermitian(const Tensor& x, int64_t length) {
  const int last = x.rank() - 1;
  const Tensor frequencies = Positions(x.graph(), x.shape(), last);
  if (last == 1) {
    const Tensor is_real = Equal(frequencies, 0) | Equal(frequencies * 2, length);
    return FromParts(RealPart(x), Where(is_real, 0, Apply("imag", {x})));
  }
  const auto mended = [&](const Tensor& all, int64_t frequency) {
    const Tensor plane = Narrow(x, last, frequency, 1);
    Tensor opposite = plane;
    for (int axis = 1; axis < last; ++axis) {
      opposite = Rotated(Reversed(opposite, axis), axis, x.shape()[axis] - 1);
    }
    return Where(Equal(frequencies, frequency), Scaled(plane + Conjugate(opposite), 0.5), all);
  };
  return length % 2 == 0 ? mended(mended(x, 0), length / 2) : mended(x, 0);
}

// Transforms all axes of (batch, lengths...) but the first, and multiplies by `scale`.
Tensor TransformBatch(Tensor x, const Extents& lengths, Kind kind, double scale) {
  const auto scaled = [&](const Tensor& y) { return scale == 1 ? y : Scaled(y, scale); };
  if (lengths.empty()) return scaled(x);
  Extents shape = Joined({x.shape()[0]}, lengths);
  if (kind == kFromReal) shape.back() = shape.back() / 2 + 1;
  // That takes a pass over the input anyway, and gives the transform one that it may overwrite.
  if (kind == kToReal) x = scaled(MadeHermitian(x, lengths.back()));
  const Tensor result =
      x.graph().Call(FourierTransform{.inverse = kind == kInverse || kind == kToReal},
                     std::array{x.graph().Dense(x)},
                     {{kind == kToReal ? PartType(x.dtype()) : ComplexDtype(x.dtype()), shape}})[0];
  return kind == kToReal ? result : scaled(result);
}

// Up to kMaxAxesAtOnce different axes.
Tensor TransformTogether(Tensor x, const Steps& steps, Kind kind, double scale) {
  if (steps.back().length == 1 && kind == kFromReal)
    return TransformTogether(x, steps, kForward, scale);
  if (steps.back().length == 1 && kind == kToReal)
    return RealPart(TransformTogether(x, steps, kInverse, scale));
  std::vector<int> order = AxisRange(0, x.rank());
  Extents lengths;
  for (const Step& step : steps) {
    x = Resized(x, step.axis,
                kind == kToReal && &step == &steps.back() ? step.length / 2 + 1 : step.length);
    if (step.length == 1) continue;
    std::erase(order, step.axis);
    order.push_back(step.axis);
    lengths.push_back(step.length);
  }
  x = x.With(x.layout.Permute(order));
  if (kind != kFromReal) x = Cast(x, ComplexDtype(x.dtype()));

  const auto transformed = x.shape().end() - std::ssize(lengths);
  const Extents batch(x.shape().begin(), transformed);
  Tensor result = TransformBatch(
      Reshape(x, Joined({CountOf(batch)}, {transformed, x.shape().end()})), lengths, kind, scale);
  result = Reshape(result, Joined(batch, {result.shape().begin() + 1, result.shape().end()}));
  std::vector<int> back(order.size());
  for (int axis = 0; axis < x.rank(); ++axis) back[order[axis]] = axis;
  return result.With(result.layout.Permute(back));
}

// In NumPy's order, which matters if an axis is repeated: from the last step to the first, unless
// the result is real.
Tensor Transform(Tensor x, const Steps& steps, Kind kind, double scale) {
  std::vector<Steps> groups;
  int64_t points = kMaxPoints + 1;
  for (size_t i = steps.size(); i-- > 0;) {
    if (steps[i].length > kMaxPoints / points || groups.back().size() == kMaxAxesAtOnce ||
        std::ranges::count(groups.back(), steps[i].axis, &Step::axis) > 0) {
      groups.emplace_back();
      points = 1;
    }
    groups.back().insert(groups.back().begin(), steps[i]);
    points *= steps[i].length;
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    const size_t group = kind == kToReal ? groups.size() - 1 - i : i;
    const Kind complex = kind == kForward || kind == kFromReal ? kForward : kInverse;
    x = TransformTogether(x, groups[group], group == 0 ? kind : complex,
                          i + 1 == groups.size() ? scale : 1);
  }
  return x;
}

// `backward` says whether the norm of that name leaves this transform unscaled.
Tensor Run(const Tensor& input, const Steps& steps, Kind kind, const Argument& norm,
           bool backward) {
  if (kind == kFromReal && IsComplex(input.dtype()))
    Throw(ErrorKind::kType, "this FFT takes real numbers, not complex ones");
  Extents shape = input.shape();
  double points = 1;
  for (const Step& step : steps) {
    if (step.length < 1 || step.length > kMaxPoints) {
      Throw(ErrorKind::kValue, absl::StrCat("an FFT takes 1 to ", kMaxPoints,
                                            " points along an axis, not ", step.length));
    }
    points *= static_cast<double>(step.length);
    shape[step.axis] =
        kind == kFromReal && &step == &steps.back() ? step.length / 2 + 1 : step.length;
  }
  const std::string_view name = norm.OneOf({"backward", "ortho", "forward"});
  const double scale = name == "ortho"                    ? 1 / std::sqrt(points)
                       : (name == "backward") == backward ? 1
                                                          : 1 / points;
  const Tensor x = Inexact(input);
  Dtype dtype = ComplexDtype(x.dtype());
  if (kind == kToReal) dtype = PartType(steps.size() == 1 ? x.dtype() : dtype);
  if (x.size() == 0) return Full(x.graph(), shape, 0, dtype);
  return Cast(Transform(Cast(x, RegisterType(x.dtype())), steps, kind, scale), dtype);
}

int64_t DefaultLength(const Tensor& x, int axis, bool to_real) {
  return to_real ? 2 * (x.shape()[axis] - 1) : x.shape()[axis];
}

// The Hermitian transforms are the real ones of the conjugate, in the other direction.
Tensor AlongOne(const Arguments& args, Kind kind, bool hermitian) {
  const Tensor x = args["a"].AsTensor();
  const int axis = args["axis"].AxisOr(-1, x.rank());
  const Step step = {axis, args["n"].IntOr(DefaultLength(x, axis, kind == kToReal))};
  const bool forward = kind == kForward || kind == kFromReal;
  const Tensor result =
      Run(hermitian ? Conjugate(x) : x, {step}, kind, args["norm"], forward != hermitian);
  return hermitian ? Conjugate(result) : result;
}

// They may be repeated. If none is given, the last `count`.
std::vector<int> AxesOf(const Argument& axes, int rank, int64_t count) {
  if (axes && axes.object().As<Sequence>() == nullptr) return axes.AsAxes(rank);
  if (!axes) {
    if (count > rank)
      axes.Refuse(ErrorKind::kAxis, absl::StrCat("the array has fewer than ", count, " axes"));
    return AxisRange(rank - static_cast<int>(count), rank);
  }
  std::vector<int> found;
  for (const Argument& axis : axes.Items()) found.push_back(axis.AsAxis(rank));
  if (found.size() > kMaxDimensions)
    axes.Refuse(ErrorKind::kValue, absl::StrCat("there are more than ", kMaxDimensions));
  return found;
}

// `count` is the default number of axes, or 0 for all.
Tensor AlongSeveral(const Arguments& args, Kind kind, int count) {
  Tensor x = args["a"].AsTensor();
  const bool sized = static_cast<bool>(args["s"]);
  const Extents sizes = sized ? args["s"].AsInts() : Extents();
  const std::vector<int> axes = AxesOf(args["axes"], x.rank(),
                                       count > 0 ? count
                                       : sized   ? std::ssize(sizes)
                                                 : x.rank());
  if (sized && sizes.size() != axes.size())
    args["s"].Refuse(ErrorKind::kValue, "it needs one length for each axis");
  if (axes.empty()) {
    if (kind == kFromReal || kind == kToReal)
      args["axes"].Refuse(ErrorKind::kIndex, "there is no axis to transform");
    return x;
  }
  Steps steps;
  for (size_t i = 0; i < axes.size(); ++i) {
    const bool to_real = kind == kToReal && !sized && i + 1 == axes.size();
    steps.push_back(
        {axes[i], sized && sizes[i] != -1 ? sizes[i] : DefaultLength(x, axes[i], to_real)});
  }
  return Run(x, steps, kind, args["norm"], kind == kForward || kind == kFromReal);
}

Tensor Shift(const Arguments& args, bool inverse) {
  Tensor x = args["x"].AsTensor();
  for (const int axis : AxesOf(args["axes"], x.rank(), x.rank())) {
    x = Rotated(x, axis, (x.shape()[axis] + (inverse ? 0 : 1)) / 2);
  }
  return x;
}

Tensor Frequencies(const Arguments& args, bool real) {
  const int64_t n = args["n"].AsInt();
  if (n < 1) args["n"].Refuse(ErrorKind::kValue, absl::StrCat("it is at least 1, not ", n));
  const Dtype dtype = args["dtype"].MaybeDtype().value_or(Dtype::kFloat64);
  if (!IsFloat(dtype)) args["dtype"].Refuse(ErrorKind::kValue, "frequencies are real floats");
  const Tensor index = args.graph.Iota({real ? n / 2 + 1 : n});
  const Tensor spacing =
      args["d"] ? args["d"].AsTensor(Dtype::kFloat64) : Full(args.graph, {}, 1, Dtype::kFloat64);
  return Cast(
      (real ? index : Where(Less(index, (n + 1) / 2), index, index - n)) * (1 / (spacing * n)),
      dtype);
}

constexpr char kOne[] = "a|x n? axis? norm?";
constexpr char kSeveral[] = "a|x s? axes? norm?";

constexpr Function kFunctions[] = {
    {"fft.fft", kOne, Bound<AlongOne, kForward, false>},
    {"fft.ifft", kOne, Bound<AlongOne, kInverse, false>},
    {"fft.rfft", kOne, Bound<AlongOne, kFromReal, false>},
    {"fft.irfft", kOne, Bound<AlongOne, kToReal, false>},
    {"fft.hfft", kOne, Bound<AlongOne, kToReal, true>},
    {"fft.ihfft", kOne, Bound<AlongOne, kFromReal, true>},
    {"fft.fft2", kSeveral, Bound<AlongSeveral, kForward, 2>},
    {"fft.ifft2", kSeveral, Bound<AlongSeveral, kInverse, 2>},
    {"fft.rfft2", kSeveral, Bound<AlongSeveral, kFromReal, 2>},
    {"fft.irfft2", kSeveral, Bound<AlongSeveral, kToReal, 2>},
    {"fft.fftn", kSeveral, Bound<AlongSeveral, kForward, 0>},
    {"fft.ifftn", kSeveral, Bound<AlongSeveral, kInverse, 0>},
    {"fft.rfftn", kSeveral, Bound<AlongSeveral, kFromReal, 0>},
    {"fft.irfftn", kSeveral, Bound<AlongSeveral, kToReal, 0>},
    {"fft.fftshift", "x axes?", Bound<Shift, false>},
    {"fft.ifftshift", "x axes?", Bound<Shift, true>},
    {"fft.fftfreq", "n d? device? dtype?", Bound<Frequencies, false>},
    {"fft.rfftfreq", "n d? device? dtype?", Bound<Frequencies, true>},
};

}  // namespace
}  // namespace linalg

std::span<const Function> FftFunctions() { return linalg::kFunctions; }

}  // namespace gpuferry::server
