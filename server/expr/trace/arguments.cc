#include "server/expr/trace/arguments.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

#include "gpuferry/base/dtype_spelling.h"
#include "gpuferry/base/float16.h"
#include "server/expr/trace/conversion.h"

namespace gpuferry::server {

Array Argument::AsArray(std::optional<Dtype> dtype) const {
  if (!object_.As<Array>() && !object_.As<Value>() && !object_.As<Sequence>())
    Unexpected("an array");
  return ToArray(graph_, object_, dtype);
}

std::vector<Argument> Argument::Items() const {
  const auto* sequence = object_.As<Sequence>();
  std::shared_ptr<const Object> owner = owned_;
  if (!sequence) {
    if (!object_.As<Array>() || object_.As<Array>()->layout.rank() == 0) Unexpected("a sequence");
    owner = std::make_shared<Object>(Sequence{ToItems(object_)});
    sequence = owner->As<Sequence>();
  }
  std::vector<Argument> items;
  items.reserve(sequence->items.size());
  for (const Object& item : sequence->items)
    items.emplace_back(graph_, item, function_, name_).owned_ = owner;
  return items;
}

int64_t Argument::AsInt() const {
  const std::optional<Integer> integer = ToInteger(object_);
  if (!integer) Unexpected("an integer");
  if (!integer->Fits(Dtype::kInt64))
    Refuse(ErrorKind::kOverflow, integer->ToString() + " does not fit int64");
  return static_cast<int64_t>(integer->low_bits());
}

double Argument::AsDouble() const {
  const std::optional<Value> number = ToNumber(object_);
  if (!number || IsComplex(number->dtype)) Unexpected("a real number");
  return BitsAs<double>(OrThrow(number->As(Dtype::kFloat64)).bits[0]);
}

bool Argument::AsBool() const {
  const std::optional<Value> number = ToNumber(object_);
  if (!number) Unexpected("True or False");
  return number->As(Dtype::kBool)->bits[0] != 0;
}

Extents Argument::AsInts() const {
  const auto* array = object_.As<Array>();
  if (array && array->layout.rank() == 1 &&
      std::cmp_less_equal(array->layout.size(), 2 * kMaxDimensions) && !IsInexact(array->dtype())) {
    const std::vector<int64_t> values = graph_.ReadIntegers(array->Read());  // with one wait
    return {values.begin(), values.end()};
  }
  if (!object_.As<Sequence>() && (!array || array->layout.rank() == 0)) return {AsInt()};
  Extents values;
  for (const Argument& item : Items()) values.push_back(item.AsInt());
  return values;
}

Extents Argument::AsShape() const {
  Extents shape = AsInts();
  CheckShape(shape);
  return shape;
}

int Argument::CheckAxis(int64_t axis, int rank) const {
  if (axis < -rank || axis >= rank)
    Refuse(ErrorKind::kAxis,
           absl::StrCat("axis ", axis, " is out of bounds for an array of dimension ", rank));
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

int Argument::AsAxis(int rank) const { return CheckAxis(AsInt(), rank); }

int Argument::AxisOr(int otherwise, int rank) const { return CheckAxis(IntOr(otherwise), rank); }

std::vector<int> Argument::AsAxes(int rank) const {
  std::vector<int> axes(*this ? 0 : rank);
  std::iota(axes.begin(), axes.end(), 0);
  for (const int64_t given : *this ? AsInts() : Extents()) {
    const int axis = CheckAxis(given, rank);
    if (std::ranges::count(axes, axis) > 0)
      Refuse(ErrorKind::kValue, absl::StrCat("axis ", given, " is repeated"));
    axes.push_back(axis);
  }
  return axes;
}

Dtype Argument::AsDtype() const {
  if (const auto* dtype = object_.As<Dtype>()) return *dtype;
  const auto* text = object_.As<std::string>();
  const std::optional<Dtype> dtype = text ? DtypeSpelled(*text) : std::nullopt;
  if (!dtype) Unexpected("a dtype");
  if (text->starts_with('>')) Refuse(ErrorKind::kType, "arrays are little-endian; leave out the >");
  return *dtype;
}

std::string_view Argument::OneOf(std::initializer_list<std::string_view> choices) const {
  if (!*this) return *choices.begin();
  const auto* text = object_.As<std::string>();
  const auto* found = text ? std::ranges::find(choices, *text) : choices.end();
  if (found != choices.end()) return *found;
  Refuse(text ? ErrorKind::kValue : ErrorKind::kType,
         absl::StrCat("expected \"", absl::StrJoin(choices, "\" or \""), "\", not ",
                      Describe(object_)));
}

void Argument::Refuse(ErrorKind kind, const std::string& why) const {
  Throw(kind, absl::StrCat(function_, ", argument ", name_, ": ", why));
}

void Argument::Unexpected(const char* wanted) const {
  Refuse(ErrorKind::kType, absl::StrCat("expected ", wanted, ", not ", Describe(object_)));
}

size_t Arguments::IndexOf(std::string_view name) const {
  const auto found = std::ranges::find(names_, absl::StripPrefix(name, "*"));
  if (found == names_.end())
    throw ProgramError(absl::InternalError(absl::StrCat(function_, " has no parameter ", name)));
  return found - names_.begin();
}

Argument Arguments::operator[](std::string_view name) const {
  const size_t index = IndexOf(name);
  return {graph, values_[index], function_, names_[index]};
}

}  // namespace gpuferry::server
