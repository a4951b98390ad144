#include "server/expr/functions/formulas.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "server/expr/typing/elementwise.h"
#include "server/expr/typing/promotion.h"

namespace gpuferry::server {
namespace {

// Records one element-wise function, all of whose steps have the shape of its result.
class GraphBuilder final : public Builder {
 public:
  GraphBuilder(Graph* graph, const Extents& shape) : graph_(graph), shape_(shape) {}

  Value Input(const Tensor& x) {
    tensors_.push_back(x.shape() == shape_ ? x : BroadcastTo(x, shape_));
    return {x.dtype(), tensors_.size() - 1};
  }

  Tensor Result(const Value& value) {
    if (!value.instruction) return TensorOf(value);
    Tensor& result = tensors_[*value.instruction];
    // A 16-bit float needs no step to be used as float32, but it does to be stored as one.
    return result.dtype() == value.dtype ? std::move(result) : server::Cast(result, value.dtype);
  }

 private:
  uint32_t Record(Op op, Dtype result, std::span<const Value> args) override {
    // A square is common enough to deserve a loop with no pow in it.
    if ((op == Op::kPower || op == Op::kPowerOfScalar) && !args[1].instruction &&
        args[1].bits == Value::Of(int64_t{2}).As(args[1].dtype)->bits)
      return Record(Op::kMultiply, result, std::array{args[0], args[0]});
    absl::InlinedVector<Tensor, 3> inputs;
    for (const Value& arg : args) inputs.push_back(TensorOf(arg));
    tensors_.push_back(graph_->Map(op, result, inputs));
    return tensors_.size() - 1;
  }

  Tensor TensorOf(const Value& value) const {
    if (value.instruction) return tensors_[*value.instruction];
    return {graph_->Constant(value.dtype, value.bits).node, {shape_, Extents(shape_.size(), 0)}};
  }

  Graph* graph_;  // null if all arguments are constants
  const Extents& shape_;
  absl::InlinedVector<Tensor, 6> tensors_;
};

}  // namespace

Term Apply(const Elementwise& function, std::span<const Term> args, unsigned omitted) {
  Graph* graph = nullptr;
  Extents shape;
  for (const Term& arg : args) {
    const auto* x = std::get_if<Tensor>(&arg);
    if (x && x->shape() != shape) shape = graph ? BroadcastShapes(shape, x->shape()) : x->shape();
    if (x) graph = &x->graph();
  }
  GraphBuilder builder(graph, shape);
  absl::InlinedVector<Value, 3> values;
  for (const Term& arg : args) {
    const auto* x = std::get_if<Tensor>(&arg);
    values.push_back(x ? builder.Input(*x) : std::get<Value>(arg));
  }
  const Value result = function.Apply(builder, {values, omitted});
  return graph ? Term(builder.Result(result)) : Term(result);
}

Tensor Apply(std::string_view name, std::initializer_list<Term> args) {
  if (const Elementwise* function = FindOperator(name, args.size())) {
    function->parameters->Match(name, args.size(), {});
    Term result = Apply(*function, args);
    if (auto* tensor = std::get_if<Tensor>(&result)) return std::move(*tensor);
  }
  throw ProgramError(absl::InternalError(
      absl::StrCat("a formula applied ", name, ", which is unknown or got no tensor")));
}

Tensor Cast(const Tensor& x, Dtype dtype) {
  return x.dtype() == dtype ? x : x.graph().Map(CastTo(dtype), dtype, {&x, 1});
}

Tensor Full(Graph& graph, const Extents& shape, const Term& value, Dtype dtype) {
  const auto* number = std::get_if<Value>(&value);
  return BroadcastTo(number ? graph.Constant(dtype, OrThrow(number->As(dtype)).bits)
                            : Cast(std::get<Tensor>(value), dtype),
                     shape);
}

Dtype CommonDtype(std::span<const Term> terms) {
  absl::InlinedVector<Value, 3> values;
  for (const Term& term : terms) {
    const auto* x = std::get_if<Tensor>(&term);
    values.push_back(x ? Value{x->dtype()} : std::get<Value>(term));
  }
  return CommonType(values);
}

Extents BroadcastShapes(const Extents& a, const Extents& b) {
  const Extents& shorter = a.size() < b.size() ? a : b;
  Extents shape = a.size() < b.size() ? b : a;
  for (size_t axis = 0, added = shape.size() - shorter.size(); axis < shorter.size(); ++axis) {
    int64_t& extent = shape[added + axis];
    if (extent == 1) extent = shorter[axis];
    if (shorter[axis] != 1 && shorter[axis] != extent)
      Throw(ErrorKind::kValue, absl::StrCat("the shapes ", Format(a), " and ", Format(b),
                                            " cannot be broadcast together"));
  }
  CheckShape(shape);
  return shape;
}

Tensor BroadcastTo(const Tensor& x, const Extents& shape) {
  CheckShape(shape);
  std::optional<Layout> layout = x.layout.Broadcast(shape);
  if (!layout)
    Throw(ErrorKind::kValue,
          absl::StrCat("the shape ", Format(x.shape()), " cannot be broadcast to ", Format(shape)));
  return x.With(*std::move(layout));
}

Tensor Reshape(const Tensor& x, Extents shape) {
  if (shape.size() > kMaxDimensions) CheckShape(shape);
  const Extents given = shape;
  if (auto* unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    const int64_t others = CheckedCount(shape).value_or(0);
    *unknown = others == 0 ? -1 : x.size() / others;
  }
  if (CheckedCount(shape) != x.size()) {
    Throw(ErrorKind::kValue,
          absl::StrCat("an array of ", x.size(), " elements cannot have the shape (",
                       absl::StrJoin(given, ", "), ")"));
  }
  if (std::optional<Layout> view = x.layout.Reshape(shape)) return x.With(*std::move(view));
  return x.graph().Whole(x).With(Layout::Dense(std::move(shape)));
}

Tensor MoveAxis(const Tensor& x, int from, int to) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes.erase(axes.begin() + from);
  axes.insert(axes.begin() + to, from);
  return x.With(x.layout.Permute(axes));
}

Tensor Positions(Graph& graph, const Extents& shape, int axis) {
  CheckShape(shape);
  Layout layout = {shape, Extents(shape.size(), 0)};
  layout.strides[axis] = 1;
  return graph.Iota({shape[axis]}).With(std::move(layout));
}

}  // namespace gpuferry::server
