#include "server/expr/graph/graph.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "server/expr/interpreter.h"

namespace gpuferry::server {
namespace {

// The runtime takes pending nodes between calls, so only one call of a function can get this far.
constexpr size_t kMaxPending = 1 << 18;

// A function of the language that breaks a primitive's rules gets an error, and no kernel runs.
void Expect(bool holds, const char* what) {
  if (!holds) throw ProgramError(absl::InternalError(absl::StrCat("a primitive got ", what)));
}

bool Accumulates(Dtype dtype) {
  return dtype == Dtype::kInt64 || dtype == Dtype::kUint64 || IsFloat(dtype) ||
         Traits(dtype).kind == 'c';
}

// A node that has failed already keeps its error.
void SetExtra(Node& node, Node::Extra extra) {
  if (!node.extra) node.extra = std::make_unique<Node::Extra>(std::move(extra));
}

bool IsTwo(const Node& node) {
  const uint64_t two = PartType(node.dtype) == Dtype::kFloat64 ? std::bit_cast<uint64_t>(2.0)
                                                               : std::bit_cast<uint32_t>(2.0F);
  return node.kind == Node::kConstant && node.bits == std::array<uint64_t, 2>{two, 0};
}

}  // namespace

Node::~Node() {
  while (!inputs.empty()) {
    const std::shared_ptr<Node> input = std::move(inputs.back().node);
    inputs.pop_back();
    if (input.use_count() != 1) continue;
    std::ranges::move(input->inputs, std::back_inserter(inputs));
    input->inputs.clear();
  }
}

void CheckShape(const Extents& shape) {
  if (shape.size() > kMaxDimensions) {
    Throw(ErrorKind::kValue,
          absl::StrCat("an array has up to ", kMaxDimensions, " axes, not ", shape.size()));
  }
  if (CheckedCount(shape)) return;
  const bool negative = std::ranges::min(shape) < 0;
  Throw(ErrorKind::kValue,
        absl::StrCat("the shape (", absl::StrJoin(shape, ", "), ") has ",
                     negative ? "a negative extent" : "more than 2**42 elements"));
}

Tensor WholeOf(const std::shared_ptr<Node>& node) { return {node, Layout::Dense(node->shape)}; }

std::vector<std::shared_ptr<Node>> Graph::LivePending() const {
  std::vector<std::shared_ptr<Node>> nodes;
  nodes.reserve(pending.size());
  for (const std::weak_ptr<Node>& weak : pending) {
    if (std::shared_ptr<Node> node = weak.lock()) nodes.push_back(std::move(node));
  }
  return nodes;
}

Tensor Graph::Add(Node::Kind kind, Dtype dtype, const Extents& shape,
                  std::span<const Tensor> inputs) {
  CheckShape(shape);
  // Poisoning a statement's targets must not fail.
  if (pending.size() >= kMaxPending && kind != Node::kFailed)
    Throw(ErrorKind::kValue, absl::StrCat("one call takes up to ", kMaxPending, " operations"));
  for (const Tensor& input : inputs) {
    CheckShape(input.shape());
    Expect(input.layout.FitsIn(input.node->size), "a view that leaves its array");
  }
  auto node = std::make_shared<Node>(this, kind, dtype, shape, CountOf(shape));
  if (loss.ok() || kind == Node::kStored) {
    node->inputs.assign(inputs.begin(), inputs.end());
  } else {
    node->kind = Node::kFailed;
    SetExtra(*node, {At(position, loss)});
  }
  node->position = position;
  if (kind != Node::kStored) pending.push_back(node);
  return {std::move(node), Layout::Dense(shape)};
}

Tensor Graph::Constant(Dtype dtype, std::array<uint64_t, 2> bits) {
  Tensor result = Add(Node::kConstant, dtype, {}, {});
  result.node->bits = bits;
  return result;
}

Tensor Graph::Iota(const Extents& shape) { return Add(Node::kIota, Dtype::kInt64, shape, {}); }

Tensor Graph::Stored(const TensorSpec& spec) {
  return Add(Node::kStored, spec.dtype, spec.shape, {});
}

Tensor Graph::Failed(const TensorSpec& spec, absl::Status why) {
  Tensor result = Add(Node::kFailed, spec.dtype, spec.shape, {});
  SetExtra(*result.node, {At(position, std::move(why))});
  return result;
}

Tensor Graph::Map(Op op, Dtype result, std::span<const Tensor> args) {
  const Dtype type = RegisterType(args.back().dtype());
  Expect(IsDefined(op, type) && args.size() == SignatureOf(op).arity, "an undefined operation");
  for (const Tensor& arg : args) {
    const Dtype wanted = op == Op::kWhere && &arg == args.data() ? Dtype::kBool : type;
    Expect(RegisterType(arg.dtype()) == wanted && arg.shape() == args[0].shape(),
           "unequal arguments");
  }
  Expect(ResultType(op, type) == RegisterType(result), "a wrong result type");
  // The same bits, without the code for every other exponent.
  if (op == Op::kPowerOfScalar && IsTwo(*args[1].node))
    return Map(Op::kMultiply, result, std::array{args[0], args[0]});
  Tensor mapped = Add(Node::kMap, result, args[0].shape(), args);
  mapped.node->op = op;
  return mapped;
}

Tensor Graph::Whole(const Tensor& x) {
  return x.IsWhole() ? x : Map(Op::kCopy, x.dtype(), {&x, 1});
}

Tensor Graph::Snapshot(const Tensor& x) {
  return x.node->in_buffer ? Map(Op::kCopy, x.dtype(), {&x, 1}) : Whole(x);
}

Tensor Graph::Dense(const Tensor& x) { return x.layout.IsDense() ? x : Whole(x); }

Tensor Graph::Require(const Tensor& holds, const Tensor& value, absl::Status error) {
  Expect(holds.dtype() == Dtype::kBool && holds.shape() == value.shape(), "a wrong condition");
  Tensor result = Add(Node::kRequire, value.dtype(), value.shape(), std::array{holds, value});
  SetExtra(*result.node, {At(position, std::move(error))});
  return result;
}

Tensor Graph::Gather(const std::shared_ptr<Node>& source, const Tensor& offsets) {
  Expect(offsets.dtype() == Dtype::kInt64, "offsets that are not int64");
  return Add(Node::kGather, source->dtype, offsets.shape(), std::array{WholeOf(source), offsets});
}

Tensor Graph::Reduce(Combine combine, const Tensor& x, uint64_t axes) {
  const bool accumulates = combine == Combine::kSum || combine == Combine::kProduct;
  Expect(accumulates ? Accumulates(x.dtype()) : Traits(x.dtype()).kind != 'c', "a wrong dtype");
  Expect(std::cmp_less_equal(std::bit_width(axes), x.rank()), "an axis that does not exist");
  Extents kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if ((axes >> axis & 1) == 0) kept.push_back(x.shape()[axis]);
    Expect((axes >> axis & 1) == 0 || x.shape()[axis] > 0, "an empty axis to reduce");
  }
  const bool finds = combine == Combine::kArgMin || combine == Combine::kArgMax;
  Tensor result = Add(Node::kReduce, finds ? Dtype::kInt64 : x.dtype(), kept, {&x, 1});
  result.node->combine = combine;
  result.node->axes = axes;
  return result;
}

std::shared_ptr<Node> Graph::Update(const Tensor& target, const Tensor& value) {
  Expect(target.dtype() == value.dtype() && target.shape() == value.shape() &&
             target.layout.FitsIn(target.node->size) && !target.layout.Repeats(),
         "a wrong region to update");
  if (target.size() == 0) return target.node;
  Tensor result = Add(Node::kUpdate, target.dtype(), target.node->shape,
                      std::array{WholeOf(target.node), value});
  SetExtra(*result.node, {absl::OkStatus(), target.layout});
  return std::move(result.node);
}

std::shared_ptr<Node> Graph::Scatter(LoopOutput::Kind kind, const std::shared_ptr<Node>& target,
                                     const Tensor& offsets, const Tensor& values) {
  Expect(offsets.dtype() == Dtype::kInt64 && offsets.shape() == values.shape() &&
             values.dtype() == target->dtype && kind >= LoopOutput::kScatter &&
             (kind == LoopOutput::kScatter || target->dtype == Dtype::kInt64),
         "wrong values to scatter");
  Tensor result = Add(Node::kScatter, target->dtype, target->shape,
                      std::array{WholeOf(target), values, offsets});
  result.node->scatter = kind;
  return std::move(result.node);
}

Tensor Graph::Concat(std::span<const Tensor> parts, int axis) {
  Expect(!parts.empty() && axis >= 0 && axis < parts[0].rank(), "nothing to join");
  Extents shape = parts[0].shape();
  int64_t length = 0;
  for (const Tensor& part : parts) {
    Expect(part.rank() == parts[0].rank(), "unequal parts");
    shape[axis] = part.shape()[axis];
    Expect(part.dtype() == parts[0].dtype() && part.shape() == shape, "unequal parts");
    length = std::min(length + shape[axis], kMaxElements + 1);
  }
  shape[axis] = length;
  Tensor result = Add(Node::kConcat, parts[0].dtype(), shape, parts);
  result.node->axes = axis;
  return result;
}

std::vector<Tensor> Graph::Call(Routine routine, std::span<const Tensor> inputs,
                                std::vector<TensorSpec> results) {
  for (const Tensor& input : inputs) Expect(input.size() > 0, "an empty input");
  const Tensor call = Add(Node::kRoutine, Dtype::kBool, {}, inputs);
  std::vector<Tensor> tensors;
  for (const TensorSpec& spec : results) {
    tensors.push_back(Add(Node::kResult, spec.dtype, spec.shape, {&call, 1}));
    tensors.back().node->axes = tensors.size() - 1;
  }
  SetExtra(*call.node, {absl::OkStatus(), call.layout, routine, std::move(results)});
  return tensors;
}

std::vector<int64_t> Graph::ReadIntegers(const Tensor& x) {
  const std::vector<std::byte> bytes =
      OrThrow(runtime_.Read(Map(Op::kToInt64, Dtype::kInt64, {&x, 1})));
  std::vector<int64_t> values(x.size());
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).begin());
  return values;
}

}  // namespace gpuferry::server
