#include "server/expr/trace/conversion.h"

#include <algorithm>

#include "absl/functional/overload.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/text.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/typing/promotion.h"
#include "server/expr/typing/python_numbers.h"

namespace gpuferry::server {
namespace {

// Each row of an array becomes an object.
constexpr int64_t kMaxRows = 4096;

// The numbers and arrays within nested sequences, in C order.
class Leaves {
 public:
  explicit Leaves(const Object& root) {
    const Object* first = &root;
    while (const auto* sequence = first->As<Sequence>()) {
      shape_.push_back(std::ssize(sequence->items));
      if (sequence->items.empty()) break;
      first = sequence->items.data();
    }
    if (const auto* array = first->As<Array>())
      shape_.insert(shape_.end(), array->layout.shape.begin(), array->layout.shape.end());
    CheckShape(shape_);
    Collect(root, shape_);
  }

  Dtype CommonDtype() const {
    std::optional<Dtype> common;
    for (const Object* leaf : leaves_) {
      const Dtype own = leaf->As<Value>() ? leaf->As<Value>()->dtype : leaf->As<Array>()->dtype();
      common = CommonType(std::array{Value{common.value_or(own)}, Value{own}});
    }
    return common.value_or(Dtype::kFloat64);
  }

  Tensor Join(Graph& graph, Dtype dtype) const {
    if (CountOf(shape_) == 0) return Full(graph, shape_, false, dtype);
    std::vector<Tensor> parts;
    for (auto next = leaves_.begin(); next != leaves_.end();) {
      if (const auto* array = (*next)->As<Array>()) {
        parts.push_back(Flatten(Cast(array->Read(), dtype)));
        ++next;
        continue;
      }
      const auto end =
          std::find_if(next, leaves_.end(), [](const Object* leaf) { return leaf->As<Array>(); });
      parts.push_back(Numbers(graph, {next, end}, dtype));
      next = end;
    }
    return Reshape(parts.size() == 1 ? parts[0] : graph.Concat(parts, 0), shape_);
  }

 private:
  void Collect(const Object& object, std::span<const int64_t> shape) {
    const auto* sequence = object.As<Sequence>();
    const auto* array = object.As<Array>();
    if (!sequence && !array && !object.As<Value>())
      Throw(ErrorKind::kType,
            absl::StrCat("expected an array or a number, not ", Describe(object)));
    const bool fits = sequence ? !shape.empty() && shape[0] == std::ssize(sequence->items) &&
                                     (shape[0] > 0 || shape.size() == 1)
                      : array  ? std::ranges::equal(array->layout.shape, shape)
                               : shape.empty();
    if (!fits) Throw(ErrorKind::kValue, "the items of this sequence differ in shape");
    if (!sequence) return leaves_.push_back(&object);
    for (const Object& item : sequence->items) Collect(item, shape.subspan(1));
  }

  static Tensor Numbers(Graph& graph, std::span<const Object* const> numbers, Dtype dtype) {
    if (numbers.size() == 1)
      return Full(graph, {1}, AsElement(*numbers[0]->As<Value>(), dtype), dtype);
    std::vector<std::byte> bytes(numbers.size() * SizeOf(dtype));
    for (size_t i = 0; i < numbers.size(); ++i) {
      const ConstantBits bits = AsElement(*numbers[i]->As<Value>(), dtype).bits;
      StoreBlock(dtype, reinterpret_cast<const std::byte*>(bits.data()), &bytes[i * SizeOf(dtype)],
                 1);
    }
    return OrThrow(graph.runtime().Write({dtype, {std::ssize(numbers)}}, bytes));
  }

  Extents shape_;
  std::vector<const Object*> leaves_;
};

}  // namespace

std::string Describe(const Object& object) {
  return std::visit<std::string>(
      absl::Overload{
          [](None) { return "None"; }, [](Ellipsis) { return "..."; },
          [](const Value& value) { return absl::StrCat("a scalar of ", NameOf(value.dtype)); },
          [](const Array& array) {
            return absl::StrCat("an array of ", NameOf(array.dtype()), " ",
                                Format(array.layout.shape));
          },
          [](const Sequence& sequence) { return sequence.is_list ? "a list" : "a tuple"; },
          [](const Slice&) { return "a slice"; },
          [](const std::string& text) { return Quote(text); },
          [](Dtype dtype) { return absl::StrCat("the dtype ", NameOf(dtype)); },
          [](const Generator&) { return "a generator"; }},
      object);
}

Array ToArray(Graph& graph, const Object& object, std::optional<Dtype> dtype) {
  if (const auto* array = object.As<Array>()) {
    // Nothing that is made of a scalar can change it.
    const bool shares = !array->is_scalar && (!dtype || dtype == array->dtype());
    return shares ? *array : Array::Of(dtype ? Cast(array->Read(), *dtype) : array->Read());
  }
  if (const auto* number = object.As<Value>()) {
    const Value element = AsElement(*number, dtype.value_or(number->dtype));
    return Array::Of(graph.Constant(element.dtype, element.bits));
  }
  const Leaves leaves(object);
  return Array::Of(leaves.Join(graph, dtype ? *dtype : leaves.CommonDtype()));
}

Term ToTerm(Graph& graph, const Object& object) {
  if (const auto* number = object.As<Value>()) return *number;
  if (const auto* array = object.As<Array>()) return array->Read();
  return ToArray(graph, object).Read();
}

Object ToObject(const Term& result) {
  if (const auto* number = std::get_if<Value>(&result)) return *number;
  Array array = Array::Of(std::get<Tensor>(result));
  array.is_scalar = array.layout.rank() == 0;
  return array;
}

std::optional<Value> ToNumber(const Object& object) {
  if (const auto* number = object.As<Value>()) return *number;
  const auto* array = object.As<Array>();
  if (!array || array->layout.rank() > 0) return std::nullopt;
  const Tensor x = array->Read();
  if (x.node->kind == Node::kConstant) return Value{.dtype = x.dtype(), .bits = x.node->bits};
  return Value::Of(Number::Read(x.dtype(), OrThrow(x.graph().runtime().Read(x)).data()));
}

std::optional<Integer> ToInteger(const Object& object) {
  const std::optional<Value> number = ToNumber(object);
  if (!number || IsInexact(number->dtype)) return std::nullopt;
  return Truncated(*number);
}

std::vector<Object> ToItems(const Object& object) {
  if (const auto* sequence = object.As<Sequence>()) return sequence->items;
  const auto* array = object.As<Array>();
  if (!array || array->layout.rank() == 0)
    Throw(ErrorKind::kType, absl::StrCat("expected a sequence, not ", Describe(object)));
  const int64_t count = array->layout.shape[0];
  if (count > kMaxRows)
    Throw(ErrorKind::kValue,
          absl::StrCat("an array is taken apart into up to ", kMaxRows, " rows, not ", count));
  std::vector<Object> rows;
  rows.reserve(count);
  for (int64_t row = 0; row < count; ++row) rows.emplace_back(Index(*array, Value::Of(row)));
  return rows;
}

}  // namespace gpuferry::server
