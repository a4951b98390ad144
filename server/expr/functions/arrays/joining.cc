// Joining arrays, and splitting them into views.

#include "server/expr/functions/arrays/joining.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

// With at least `rank` axes.
std::vector<Tensor> PartsOf(const Arguments& args, int rank = 0) {
  std::vector<Tensor> parts;
  for (const Argument& item : args["arrays"].Items()) {
    const Tensor part = item.AsTensor(args["dtype"].MaybeDtype());
    parts.push_back(part.With(PaddedToRank(part.layout, rank)));
  }
  if (parts.empty()) args["arrays"].Refuse(ErrorKind::kValue, "must have at least one array");
  return parts;
}

Tensor JoinAlong(const Argument& axis, bool flatten, std::vector<Tensor> parts) {
  if (flatten) {
    for (Tensor& part : parts) part = Flatten(part);
  }
  if (parts[0].rank() == 0) Throw(ErrorKind::kValue, "0-d arrays cannot be concatenated");
  return Concatenate(parts, axis.AxisOr(0, parts[0].rank()));
}

Object Concat(const Arguments& args) {
  return JoinAlong(args["axis"], args.Has("axis") && !args["axis"], PartsOf(args));
}

Object Append(const Arguments& args) {
  return JoinAlong(args["axis"], !args["axis"],
                   {args["arr"].AsTensor(), args["values"].AsTensor()});
}

Object Stack(const Arguments& args) {
  std::vector<Tensor> parts = PartsOf(args);
  const Extents shape = parts[0].shape();
  const int axis = args["axis"].AxisOr(0, parts[0].rank() + 1);
  for (Tensor& part : parts) {
    if (part.shape() != shape) {
      args["arrays"].Refuse(
          ErrorKind::kValue,
          absl::StrCat("must have one shape, not ", Format(shape), " and ", Format(part.shape())));
    }
    part = InsertAxis(part, axis);
  }
  return Concatenate(parts, axis);
}

Object Vstack(const Arguments& args) { return Concatenate(PartsOf(args, 2), 0); }

Object Hstack(const Arguments& args) {
  const std::vector<Tensor> parts = PartsOf(args, 1);
  return Concatenate(parts, parts[0].rank() == 1 ? 0 : 1);
}

Object ColumnStack(const Arguments& args) {
  std::vector<Tensor> parts = PartsOf(args, 1);
  for (Tensor& part : parts) {
    if (part.rank() == 1) part = InsertAxis(part, 1);
  }
  return Concatenate(parts, 1);
}

void CheckPartCount(int64_t count) {
  if (count > kMaxParts) {
    Throw(ErrorKind::kValue,
          absl::StrCat("an array splits into up to ", kMaxParts, " parts, not ", count));
  }
}

Object Unstack(const Arguments& args) {
  const Array x = args["x"].AsArray();
  if (x.layout.rank() == 0) args["x"].Refuse(ErrorKind::kValue, "needs at least one axis");
  const int axis = args["axis"].AxisOr(0, x.layout.rank());
  CheckPartCount(x.layout.shape[axis]);
  Sequence parts;
  for (int64_t index = 0; index < x.layout.shape[axis]; ++index) {
    parts.items.emplace_back(x.View(x.layout.RemoveAxis(axis, index)));
  }
  return parts;
}

// Where each part but the last ends.
Extents CutsOf(const Argument& sections, int64_t length, bool equal) {
  if (const auto* array = sections.object().As<Array>();
      array != nullptr && array->layout.rank() > 0) {
    CheckPartCount(array->layout.size() + 1);
    const Tensor cuts = array->Read();
    if (IsInexact(cuts.dtype())) sections.Refuse(ErrorKind::kType, "must be of integers");
    const std::vector<int64_t> values = cuts.graph().ReadIntegers(cuts);
    return {values.begin(), values.end()};
  }
  Extents cuts;
  if (sections.object().As<Sequence>() != nullptr) {
    for (const Argument& cut : sections.Items()) cuts.push_back(cut.AsInt());
    return cuts;
  }
  const int64_t count = sections.AsInt();
  if (count <= 0) sections.Refuse(ErrorKind::kValue, "must be positive");
  if (equal && length % count != 0) {
    sections.Refuse(ErrorKind::kValue, absl::StrCat("does not divide ", length));
  }
  CheckPartCount(count);
  for (int64_t part = 1; part < count; ++part) {
    cuts.push_back(part * (length / count) + std::min(part, length % count));
  }
  return cuts;
}

Object Split(const Arguments& args, bool equal) {
  const Array x = args["x"].AsArray();
  const int axis = args["axis"].AxisOr(0, x.layout.rank());
  const int64_t length = x.layout.shape[axis];
  Extents cuts = CutsOf(args["indices_or_sections"], length, equal);
  cuts.push_back(length);
  Sequence parts = {.is_list = true};
  int64_t start = 0;
  for (const int64_t cut : cuts) {
    const int64_t stop = std::clamp<int64_t>(cut < 0 ? cut + length : cut, 0, length);
    parts.items.emplace_back(
        x.View(x.layout.Slice(axis, start, std::max<int64_t>(stop - start, 0))));
    start = stop;
  }
  return parts;
}

constexpr char kOfSplit[] = "x|ary indices_or_sections axis?";

constexpr Function kFunctions[] = {
    {"concat concatenate", "arrays axis? dtype?", Concat},
    {"append", "arr values axis?", Append},
    {"stack", "arrays axis? dtype?", Stack},
    {"vstack", "arrays|tup dtype?", Vstack},
    {"hstack", "arrays|tup dtype?", Hstack},
    {"column_stack", "arrays|tup dtype?", ColumnStack},
    {"unstack", "x axis?", Unstack},
    {"split", kOfSplit, Bound<Split, true>},
    {"array_split", kOfSplit, Bound<Split, false>},
};

}  // namespace

Tensor Concatenate(std::span<const Tensor> parts, int axis) {
  const Dtype dtype = CommonDtype(std::vector<Term>(parts.begin(), parts.end()));
  const Extents across = Collapsed(parts[0].shape(), {&axis, 1});
  std::vector<Tensor> filled;
  for (const Tensor& part : parts) {
    if (part.rank() != parts[0].rank() || Collapsed(part.shape(), {&axis, 1}) != across) {
      Throw(ErrorKind::kValue,
            absl::StrCat("the shapes ", Format(parts[0].shape()), " and ", Format(part.shape()),
                         " cannot be joined along axis ", axis));
    }
    if (part.shape()[axis] > 0) filled.push_back(Cast(part, dtype));
  }
  if (filled.size() < 2) return filled.empty() ? Cast(parts[0], dtype) : filled[0];
  return parts[0].graph().Concat(filled, axis);
}

std::span<const Function> JoiningFunctions() { return kFunctions; }

}  // namespace gpuferry::server
