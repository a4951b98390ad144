#include <cmath>
#include <string_view>

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

// Of a dtype, or of an array.
Dtype DtypeIn(const Argument& argument) {
  const auto* array = argument.object().As<Array>();
  return array != nullptr ? array->Read().dtype() : argument.AsDtype();
}

char KindLetter(Dtype dtype) { return IsFloat(dtype) ? 'f' : Traits(dtype).kind; }

Object AsType(const Arguments& args) {
  Array result = args["x"].AsArray();
  const Dtype dtype = args["dtype"].AsDtype();
  if (result.Read().dtype() == dtype && !args["copy"].BoolOr(true)) return result;
  return Cast(result.Read(), dtype);
}

Object ResultDtype(const Arguments& args) {
  std::vector<Term> terms;
  for (const Argument& item : args["arrays_and_dtypes"].Items()) {
    const auto* constant = item.object().As<Value>();
    terms.emplace_back(constant != nullptr ? *constant : Value{.dtype = DtypeIn(item)});
  }
  if (terms.empty()) Throw(ErrorKind::kValue, "result_type needs an array or a dtype");
  return CommonDtype(terms);
}

bool CastsSafely(Dtype from, Dtype to) {
  if (IsFloat(from) && IsFloat(to) && SizeOf(from) == SizeOf(to)) return from == to;
  return Promoted({Value{.dtype = from}, Value{.dtype = to}}) == to;
}

Object CanCast(const Arguments& args) {
  constexpr std::string_view kKinds = "buifc";
  const Dtype from = DtypeIn(args["from_"]);
  const Dtype to = args["to"].AsDtype();
  const std::string_view rule =
      args["casting"].OneOf({"safe", "no", "equiv", "same_kind", "unsafe"});
  if (rule == "safe") return BoolObject(CastsSafely(from, to));
  if (rule == "same_kind")
    return BoolObject(kKinds.find(KindLetter(from)) <= kKinds.find(KindLetter(to)));
  return BoolObject(rule == "unsafe" || from == to);
}

bool IsOfKind(Dtype dtype, const Argument& kind) {
  if (kind.object().As<std::string>() == nullptr) return dtype == kind.AsDtype();
  const std::string_view name =
      kind.OneOf({"bool", "signed integer", "unsigned integer", "integral", "real floating",
                  "complex floating", "numeric"});
  switch (KindLetter(dtype)) {
    case 'b':
      return name == "bool";
    case 'i':
      return name == "signed integer" || name == "integral" || name == "numeric";
    case 'u':
      return name == "unsigned integer" || name == "integral" || name == "numeric";
    case 'f':
      return name == "real floating" || name == "numeric";
    default:
      return name == "complex floating" || name == "numeric";
  }
}

Object IsDtype(const Arguments& args) {
  const Dtype dtype = args["dtype"].AsDtype();
  const Argument kind = args["kind"];
  if (kind.object().As<Sequence>() == nullptr) return BoolObject(IsOfKind(dtype, kind));
  bool found = false;
  for (const Argument& one : kind.Items()) found = IsOfKind(dtype, one) || found;
  return BoolObject(found);
}

Object BitsIn(Dtype dtype) { return IntObject(8 * static_cast<int64_t>(SizeOf(dtype))); }

Object IntegerInfo(const Arguments& args) {
  const Dtype dtype = DtypeIn(args["type"]);
  if (IsInexact(dtype) || dtype == Dtype::kBool) {
    args["type"].Refuse(ErrorKind::kValue, "must be an integer dtype");
  }
  return Sequence{.items = {BitsIn(dtype), Value::Of(Integer::Most(dtype)),
                            Value::Of(Integer::Least(dtype)), dtype},
                  .fields = {"bits", "max", "min", "dtype"}};
}

Object FloatInfo(const Arguments& args) {
  const Dtype dtype = PartType(DtypeIn(args["type"]));
  if (!IsFloat(dtype)) args["type"].Refuse(ErrorKind::kValue, "must be a float or complex dtype");
  const int exponent_bits = dtype == Dtype::kFloat64 ? 11 : dtype == Dtype::kFloat16 ? 5 : 8;
  const int bias = (1 << (exponent_bits - 1)) - 1;
  const double eps = std::ldexp(1, exponent_bits + 1 - 8 * static_cast<int>(SizeOf(dtype)));
  const double most = std::ldexp(2 - eps, bias);
  const auto number = [&](double value) { return Value::Of(Number::Rounded(dtype, value)); };
  const Value tiny = number(std::ldexp(1, 1 - bias));
  return Sequence{
      .items = {BitsIn(dtype), number(eps), number(most), number(-most), tiny, tiny, dtype},
      .fields = {"bits", "eps", "max", "min", "smallest_normal", "tiny", "dtype"}};
}

constexpr Function kFunctions[] = {
    {"astype", "x dtype copy?", AsType},
    {"result_type", "*arrays_and_dtypes", ResultDtype},
    {"can_cast", "from_ to casting?", CanCast},
    {"isdtype", "dtype kind", IsDtype},
    {"iinfo", "type", IntegerInfo},
    {"finfo", "type", FloatInfo},
};

}  // namespace

std::span<const Function> DataTypeFunctions() { return kFunctions; }

}  // namespace gpuferry::server
