// Python's own functions, and the attributes of every array.

#include <cmath>

#include "absl/strings/numbers.h"

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/tables.h"
#include "server/expr/trace/calls.h"
#include "server/expr/trace/conversion.h"
#include "server/expr/typing/python_numbers.h"

namespace gpuferry::server {
namespace {

// As a Python number. It waits for an array.
Value NumberOf(const Argument& argument) {
  const std::optional<Value> number = ToNumber(argument.object());
  if (!number)
    argument.Refuse(ErrorKind::kType,
                    "expected a number or a 0-d array, not " + Describe(argument.object()));
  return number->Weakened();
}

Object Length(const Arguments& args) {
  const Object& object = args["x"].object();
  if (const auto* sequence = object.As<Sequence>()) return IntObject(std::ssize(sequence->items));
  const auto* array = object.As<Array>();
  if (!array || array->layout.rank() == 0)
    Throw(ErrorKind::kType, Describe(object) + " has no len");
  return IntObject(array->layout.shape[0]);
}

Object Float(const Arguments& args) {
  const auto* text = args["x"].object().As<std::string>();
  if (!text) return Value::Of(args["x"].AsDouble());
  double number = 0;
  if (!absl::SimpleAtod(*text, &number))
    args["x"].Refuse(ErrorKind::kValue, Describe(*text) + " is not a number");
  return Value::Of(number);
}

Object ComplexNumber(const Arguments& args) {
  if (args["imag"]) return Value::OfComplex({args["real"].AsDouble(), args["imag"].AsDouble()});
  return OrThrow(NumberOf(args["real"]).As(Dtype::kComplex128)).Weakened();
}

Object Round(const Arguments& args) {
  const Value number = NumberOf(args["x"]);
  return Value::Of(
      Truncated(IsFloat(number.dtype) ? Value::Of(std::nearbyint(args["x"].AsDouble())) : number));
}

// One of the arguments, with its own type. It waits for arrays.
Object Choose(const Arguments& args, bool largest) {
  const std::vector<Argument> items = args["values"].Items();
  if (items.size() < 2) args["values"].Refuse(ErrorKind::kType, "expected two or more numbers");
  const Argument* chosen = items.data();
  for (const Argument& item : std::span(items).subspan(1)) {
    const Object wins =
        ApplyOperator(args.graph, largest ? ">" : "<", item.object(), &chosen->object());
    if (ToInteger(wins) == Integer(1)) chosen = &item;
  }
  return chosen->object();
}

Object Item(const Arguments& args) {
  const Tensor x = args["x"].AsTensor();
  if (x.size() != 1)
    Throw(ErrorKind::kValue,
          "item takes an array of one element, not of shape " + Format(x.shape()));
  return ToNumber(Reshape(x, {}))->Weakened();
}

Object SliceOf(const Arguments& args) {
  if (!args.Has("stop")) return MakeSlice(None(), args["start"].object(), None());
  return MakeSlice(args["start"].object(), args["stop"].object(), args["step"].object());
}

Object Divmod(const Arguments& args) {
  const auto apply = [&](std::string_view op) {
    return ApplyOperator(args.graph, op, args["x1"].object(), &args["x2"].object());
  };
  return Sequence{{apply("//"), apply("%")}};
}

Object Size(const Arguments& args) {
  const Tensor x = args["x"].AsTensor();
  int64_t size = 1;
  for (const int axis : args["axis"].AsAxes(x.rank())) size *= x.shape()[axis];
  return IntObject(size);
}

Object Bytes(const Arguments& args, bool of_all) {
  const Tensor x = args["x"].AsTensor();
  return IntObject(static_cast<int64_t>(SizeOf(x.dtype())) * (of_all ? x.size() : 1));
}

constexpr Function kFunctions[] = {
    {"len", "x", Length},
    {"int", "x",
     [](const Arguments& args) -> Object { return Value::Of(Truncated(NumberOf(args["x"]))); }},
    {"float", "x", Float},
    {"builtins.round", "x", Round},
    {"builtins.min", "*values", Bound<Choose, false>},
    {"builtins.max", "*values", Bound<Choose, true>},
    {"complex", "real imag?", ComplexNumber},
    {"tuple", "x",
     [](const Arguments& args) -> Object { return Sequence{ToItems(args["x"].object())}; }},
    {"list", "x",
     [](const Arguments& args) -> Object { return Sequence{ToItems(args["x"].object()), true}; }},
    {"slice", "start stop? step?", SliceOf},
    {"divmod", "x1 x2", Divmod},
    {"dtype", "dtype", [](const Arguments& args) -> Object { return args["dtype"].AsDtype(); }},
    {".item", "x", Item},
    {"shape ..shape", "x|a",
     [](const Arguments& args) { return TupleOfInts(args["x"].AsArray().layout.shape); }},
    {"ndim ..ndim", "x|a",
     [](const Arguments& args) { return IntObject(args["x"].AsArray().layout.rank()); }},
    {"size ..size", "x|a axis?", Size},
    {"..dtype", "x", [](const Arguments& args) -> Object { return args["x"].AsTensor().dtype(); }},
    {"..itemsize", "x", Bound<Bytes, false>},
    {"..nbytes", "x", Bound<Bytes, true>},
};

}  // namespace

std::span<const Function> BuiltinFunctions() { return kFunctions; }

}  // namespace gpuferry::server
