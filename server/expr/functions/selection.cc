#include "server/expr/functions/selection.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/formulas.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/trace/conversion.h"
#include "server/expr/typing/python_numbers.h"

namespace gpuferry::server {
namespace {

// NumPy's limit.
constexpr size_t kMaxIndexItems = 2 * kMaxDimensions;

[[noreturn]] void RefuseIndex(const std::string& what) {
  Throw(ErrorKind::kIndex,
        "an index has integers, slices, ..., None and arrays of integers or bool, not " + what);
}

std::string OutOfBounds(std::string_view index, int axis, int64_t extent) {
  return absl::StrCat(index, " is out of bounds for axis ", axis, " with size ", extent);
}

bool IsMask(const Tensor& x) { return x.dtype() == Dtype::kBool; }

// Turns sequences and bools into arrays.
Object Normalized(Graph& graph, const Object& item) {
  if (item.As<None>() || item.As<Ellipsis>() || item.As<Slice>()) return item;
  const auto* number = item.As<Value>();
  if (number && IsInexact(number->dtype)) RefuseIndex(Describe(item));
  if (number && number->dtype != Dtype::kBool) return item;
  if (!number && !item.As<Array>() && !item.As<Sequence>()) RefuseIndex(Describe(item));
  const Tensor x = ToArray(graph, item).Read();
  if (item.As<Sequence>() && x.size() == 0) return Cast(x, Dtype::kInt64);
  if (IsInexact(x.dtype())) RefuseIndex(absl::StrCat("an array of ", NameOf(x.dtype())));
  return item.As<Array>() ? item : Object(x);
}

int AxesTakenBy(const Object& item) {
  if (const auto* array = item.As<Array>())
    return array->dtype() == Dtype::kBool ? array->layout.rank() : 1;
  return item.As<None>() || item.As<Ellipsis>() ? 0 : 1;
}

Layout AxesOf(const Layout& layout, int first, int count) {
  return {{layout.shape.begin() + first, layout.shape.begin() + first + count},
          {layout.strides.begin() + first, layout.strides.begin() + first + count}};
}

Layout WithAxes(Layout layout, int place, const Layout& axes) {
  layout.shape.insert(layout.shape.begin() + place, axes.shape.begin(), axes.shape.end());
  layout.strides.insert(layout.strides.begin() + place, axes.strides.begin(), axes.strides.end());
  layout.offset += axes.offset;
  return layout;
}

Layout Repeating(const Extents& shape) { return {shape, Extents(shape.size(), 0)}; }

// How far the elements at `positions` lie from the first of `axes`.
Tensor Distances(Tensor positions, Layout axes) {
  if (std::optional<Layout> line = axes.Reshape({axes.size()})) axes = *std::move(line);
  const auto times = [](const Tensor& x, int64_t stride) { return stride == 1 ? x : x * stride; };
  std::optional<Tensor> inner;
  for (int axis = axes.rank() - 1; axis > 0; --axis) {
    const Tensor step = times(positions % axes.shape[axis], axes.strides[axis]);
    inner = inner ? *inner + step : step;
    positions = Apply("//", {positions, axes.shape[axis]});
  }
  const Tensor outer = times(positions, axes.strides[0]);
  return inner ? *inner + outer : outer;
}

// Offsets in ascending order, with equal ones in their own order. All have the shape (1, count, 1).
class SortedOffsets {
 public:
  explicit SortedOffsets(const Tensor& offsets) {
    Graph& graph = offsets.graph();
    const Extents row = {1, offsets.size()};
    const Tensor keys = graph.Whole(Reshape(Cast(offsets + 1, Dtype::kUint64), row));
    order_ = Reshape(graph.Call(Sort{true}, {&keys, 1}, {{Dtype::kInt64, row}})[0], {1, -1, 1});
    keys_ = graph.Gather(keys.node, order_);
  }

  // Where each one came from.
  const Tensor& order() const { return order_; }
  Tensor values() const { return Cast(keys_, Dtype::kInt64) - 1; }
  // Among its equals.
  Tensor IsFirst() const { return Differs(-1); }
  Tensor IsLast() const { return Differs(1); }

 private:
  // Past either end this finds 0, which is no key.
  Tensor Differs(int step) const {
    Graph& graph = keys_.graph();
    return NotEqual(keys_, graph.Gather(keys_.node, graph.Iota(keys_.shape()) + step));
  }

  Tensor order_;
  Tensor keys_;
};

// True if sorting the picks costs less than an int64 for each element that they could pick.
bool AreSparse(int64_t picks, int64_t choices) { return choices > 65536 && choices / 16 > picks; }

// Adds the values that share an offset in their order, so that the sum is the same each time.
std::shared_ptr<Node> AccumulateSorted(const std::shared_ptr<Node>& target, const Tensor& offsets,
                                       const Tensor& values) {
  Graph& graph = offsets.graph();
  const SortedOffsets sorted(offsets);
  const Dtype type = RegisterType(SumDtype(values.dtype()));
  const Tensor terms = graph.Gather(graph.Whole(Cast(values, type)).node, sorted.order());
  const Tensor totals = graph.Call(Scan{Combine::kSum}, std::array{terms, sorted.IsFirst()},
                                   {{type, terms.shape()}})[0];
  const Tensor places = Where(sorted.IsLast(), sorted.values(), -1);
  return graph.Scatter(LoopOutput::kScatter, target, places,
                       Cast(graph.Gather(target, places) + totals, target->dtype));
}

}  // namespace

Tensor CheckedIndices(const Tensor& indices, int64_t extent, int axis) {
  const Tensor given = Cast(indices, Dtype::kInt64);
  const absl::Status error = MakeError(ErrorKind::kIndex, OutOfBounds("an index", axis, extent));
  if (extent == 0 && given.size() > 0) throw ProgramError(error);
  const Tensor wrapped = Where(Less(given, 0), given + extent, given);
  return indices.graph().Require(Less(Cast(wrapped, Dtype::kUint64), extent), wrapped, error);
}

Selection::Selection(Array array, const Object& index)
    : array_(std::move(array)), rest_{.offset = array_.layout.offset} {
  const auto* tuple = index.As<Sequence>();
  const auto given = tuple && !tuple->is_list ? std::span(tuple->items) : std::span(&index, 1);
  if (given.size() > kMaxIndexItems)
    Throw(ErrorKind::kIndex, absl::StrCat("an index has up to ", kMaxIndexItems, " items"));
  absl::InlinedVector<Object, 4> items;
  int taken = 0;
  for (const Object& item : given) {
    taken += AxesTakenBy(items.emplace_back(Normalized(graph(), item)));
    if (item.As<Ellipsis>() && std::exchange(has_ellipsis_, true))
      Throw(ErrorKind::kIndex, "an index can have only one ...");
  }
  const int rank = array_.layout.rank();
  if (taken > rank)
    Throw(ErrorKind::kIndex, absl::StrCat("too many indices: the array has ", rank, " axes, but ",
                                          taken, " were indexed"));
  if (!has_ellipsis_) items.emplace_back(Ellipsis());

  // The picks' axes go where the picks stood, or first if something stands between two of them.
  // Beside a pick, an integer counts as one.
  int axis = 0;
  int runs = 0;
  bool in_run = false;
  for (const Object& item : items) {
    const bool picks = item.As<Array>() || item.As<Value>();
    if (picks && !in_run) place_ = ++runs == 1 ? rest_.rank() : 0;
    in_run = picks;
    if (item.As<Ellipsis>()) {
      rest_ = WithAxes(rest_, rest_.rank(), AxesOf(array_.layout, axis, rank - taken));
      axis += rank - taken;
    } else {
      Add(item, axis);
    }
  }
  if (std::cmp_greater(rest_.rank(), kMaxDimensions))
    Throw(ErrorKind::kIndex, absl::StrCat("an array has up to ", kMaxDimensions, " axes"));
}

void Selection::Add(const Object& item, int& axis) {
  const Layout axes = AxesOf(array_.layout, axis, AxesTakenBy(item));
  if (const auto* slice = item.As<Slice>()) {
    rest_ = WithAxes(rest_, rest_.rank(), Sliced(axes, 0, *slice));
  } else if (const auto* number = item.As<Value>()) {
    const Integer position = Truncated(*number);
    const int64_t extent = axes.shape[0];
    if (position < Integer(-extent) || !(position < Integer(extent)))
      Throw(ErrorKind::kIndex, OutOfBounds("index " + position.ToString(), axis, extent));
    rest_.offset += (static_cast<int64_t>(position.low_bits()) + extent) % extent * axes.strides[0];
  } else if (const auto* array = item.As<Array>()) {
    const Tensor x = array->Read();
    if (IsMask(x) && x.shape() != axes.shape) {
      Throw(ErrorKind::kIndex,
            absl::StrCat("the mask has the shape ", Format(x.shape()), ", but from axis ", axis,
                         " on the array has ", Format(axes.shape)));
    }
    picks_.push_back({IsMask(x) ? x : CheckedIndices(x, axes.shape[0], axis), axes});
  } else {
    rest_ = rest_.InsertAxis(rest_.rank());
  }
  axis += axes.rank();
}

Selection Selection::Flat(const Array& array, const Tensor& positions) {
  Selection selection(array, Ellipsis());
  selection.rest_.shape.clear();
  selection.rest_.strides.clear();
  selection.picks_.push_back({positions, AxesOf(array.layout, 0, array.layout.rank())});
  return selection;
}

Extents Selection::Resolve() {
  for (Pick& pick : picks_) {
    if (IsMask(pick.positions)) pick.positions = FlatNonzero(pick.positions);
    try {
      picked_ = BroadcastShapes(picked_, pick.positions.shape());
    } catch (const ProgramError& error) {
      Throw(ErrorKind::kIndex, absl::StrCat("among the index arrays, ", error.what()));
    }
  }
  if (picks_.empty()) place_ = 0;
  Extents shape = WithAxes(rest_, place_, Repeating(picked_)).shape;
  CheckShape(shape);
  return shape;
}

Tensor Selection::Spread(const Tensor& picked, const Extents& shape) const {
  return BroadcastTo(
      picked.With(WithAxes(Repeating(rest_.shape), place_, BroadcastTo(picked, picked_).layout)),
      shape);
}

Tensor Selection::Offsets(const Extents& shape) const {
  Tensor offsets =
      graph().Iota({(*array_.cell)->size}).With(WithAxes(rest_, place_, Repeating(picked_)));
  for (const Pick& pick : picks_)
    offsets = offsets + Spread(Distances(pick.positions, pick.axes), shape);
  return offsets;
}

Array Selection::Read() {
  if (picks_.empty() && !IsElement()) return array_.View(rest_);
  const Extents shape = Resolve();
  Array result =
      Array::Of(picks_.empty()          ? array_.View(rest_).Read()
                : CountOf(picked_) == 0 ? Full(graph(), shape, false, array_.dtype())
                                        : graph().Gather(array_.Elements(), Offsets(shape)));
  result.is_scalar = shape.empty() && !has_ellipsis_;
  return result;
}

std::optional<MaskedView> Selection::AsMaskedView() const {
  if (picks_.size() != 1 || !IsMask(picks_[0].positions)) return std::nullopt;
  const auto& [mask, axes] = picks_[0];
  return MaskedView{array_.View(WithAxes(rest_, place_, axes)),
                    mask.With(WithAxes(Repeating(rest_.shape), place_, mask.layout))};
}

Tensor Selection::LastChoices() const {
  Tensor choice = BroadcastTo(picks_[0].positions, picked_);
  int64_t choices = picks_[0].axes.size();
  for (const Pick& pick : std::span(picks_).subspan(1)) {
    choice = choice * pick.axes.size() + pick.positions;
    choices *= pick.axes.size();
  }
  if (AreSparse(choice.size(), choices)) {
    const SortedOffsets sorted(choice);
    const Tensor unmarked = graph().Whole(Full(graph(), picked_, false, Dtype::kBool));
    return WholeOf(
        graph().Scatter(LoopOutput::kScatter, unmarked.node, sorted.order(), sorted.IsLast()));
  }
  const Tensor turn = graph().Iota(picked_);
  const Tensor none = graph().Whole(Full(graph(), {choices}, -1, Dtype::kInt64));
  return Equal(
      graph().Gather(graph().Scatter(LoopOutput::kScatterMax, none.node, choice, turn), choice),
      turn);
}

void Selection::Write(const Tensor& value) {
  CheckWritable(array_);
  if (picks_.empty()) return Overwrite(array_.View(rest_), value);
  const std::optional<MaskedView> masked = AsMaskedView();
  // A value that is the same for all that a mask selects needs no count of them.
  if (const auto same =
          masked ? Trimmed(value, rest_.rank() + 1).layout.Broadcast(rest_.InsertAxis(place_).shape)
                 : std::nullopt) {
    const Tensor spread =
        value.With(WithAxes(same->RemoveAxis(place_), place_, Repeating(picks_[0].axes.shape)));
    return Overwrite(masked->view, Where(masked->mask, spread, masked->view.Read()));
  }
  const Extents shape = Resolve();
  const Tensor values = BroadcastTo(Trimmed(value, static_cast<int>(shape.size())), shape);
  if (values.size() == 0) return;
  Tensor offsets = Offsets(shape);
  const Layout along_picks = AxesOf(values.layout, place_, static_cast<int>(picked_.size()));
  const bool values_differ = along_picks.size() > 1 && along_picks != Repeating(picked_);
  if (values_differ && !masked) offsets = Where(Spread(LastChoices(), shape), offsets, -1);
  array_.Replace(graph().Scatter(LoopOutput::kScatter, array_.Elements(), offsets, values));
}

void Selection::Accumulate(const Tensor& value) {
  CheckWritable(array_);
  const Extents shape = Resolve();
  const Tensor values = BroadcastTo(value, shape);
  if (values.size() == 0) return;
  const std::shared_ptr<Node> node = array_.Elements();
  if (IsInexact(node->dtype) ||
      (node->dtype != Dtype::kInt64 && AreSparse(values.size(), node->size))) {
    return array_.Replace(AccumulateSorted(node, Offsets(shape), values));
  }
  const auto sums =
      graph().Scatter(LoopOutput::kScatterAdd, Cast(WholeOf(node), Dtype::kInt64).node,
                      Offsets(shape), Cast(values, Dtype::kInt64));
  array_.Replace(Cast(WholeOf(sums), node->dtype).node);
}

}  // namespace gpuferry::server
