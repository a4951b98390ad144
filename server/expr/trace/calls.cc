#include "server/expr/trace/calls.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/dtype_spelling.h"
#include "gpuferry/base/text.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/tables.h"
#include "server/expr/trace/conversion.h"
#include "server/expr/trace/names.h"
#include "server/expr/trace/registry.h"
#include "server/expr/typing/elementwise.h"
#include "server/expr/typing/promotion.h"

namespace gpuferry::server {
namespace {

// A call's arguments, from which those that any function has can be taken out.
class Call {
 public:
  Call(Graph& graph, std::string_view name, CallArguments args)
      : graph_(graph),
        name_(name),
        values_(args.values),
        keywords_(args.keywords.begin(), args.keywords.end()),
        out_(Extract("out")) {
    if (const auto* tuple = out_.As<Sequence>(); tuple && tuple->items.size() == 1)
      out_ = Object(tuple->items[0]);
    if (!out_.As<None>() && !out_.As<Array>())
      Named(out_, "out").Refuse(ErrorKind::kType, "expected an array, not " + Describe(out_));
  }

  Object Run(const Callable& callable) {
    const Parameters& parameters = callable.parameters;
    absl::InlinedVector<Object, 6> matched;
    unsigned given = 0;
    for (const int index : parameters.Match(name_, values_.size(), keywords_)) {
      given |= unsigned{index != Parameters::kOmitted} << matched.size();
      if (matched.size() == parameters.rest()) {
        const auto positional = values_.first(values_.size() - keywords_.size());
        const auto rest = index == Parameters::kOmitted
                              ? positional.subspan(std::min(matched.size(), positional.size()))
                              : values_.subspan(index, 1);
        matched.push_back(
            Sequence{{std::move_iterator(rest.begin()), std::move_iterator(rest.end())}});
      } else {
        matched.push_back(index == Parameters::kOmitted ? Object() : std::move(values_[index]));
      }
    }
    Object result =
        callable.call(Arguments(graph_, callable.name, parameters.names(), matched, given));
    if (auto* array = std::get_if<Array>(&result))
      array->is_scalar = callable.gives_scalars && array->layout.rank() == 0;
    if (out_.As<None>()) return result;
    const Tensor value = ToArray(graph_, result).Read();
    if (const Extents& shape = out_.As<Array>()->layout.shape; value.shape() != shape)
      Named(out_, "out")
          .Refuse(ErrorKind::kValue,
                  absl::StrCat("its shape is ", Format(shape), ", not ", Format(value.shape())));
    WriteResult(*out_.As<Array>(), value);
    return out_;
  }

  Object Run(const Elementwise& function) {
    const Object where = Extract("where");
    const std::optional<Dtype> dtype = Named(Extract("dtype"), "dtype").MaybeDtype();
    // A comparison's dtype is only that of its result.
    const Rule rule = function.composite ? kMath : SignatureOf(function.op).rule;
    const bool converts = dtype && rule != kComparison && rule != kPredicate;
    absl::InlinedVector<Term, 3> terms;
    unsigned omitted = 0;
    for (const int index : function.parameters->Match(name_, values_.size(), keywords_)) {
      const bool optional = function.parameters->IsOptional(terms.size());
      const bool left_out =
          optional && (index == Parameters::kOmitted || values_[index].As<None>());
      omitted |= unsigned{left_out} << terms.size();
      terms.push_back(left_out ? Term(false) : ToTerm(graph_, values_[index]));
      if (converts && !optional) terms.back() = CastWithinKind(terms.back(), *dtype);
    }
    Term result = Apply(function, terms, omitted);
    if (dtype) result = CastWithinKind(result, *dtype);
    if (const auto* out = out_.As<Array>()) {
      WriteResult(*out, Selected(ToArray(graph_, ToObject(result)).Read(), where));
      return out_;
    }
    if (!where.As<None>()) Named(where, "where").Refuse(ErrorKind::kValue, "it needs out= as well");
    return IsImaginaryZeros(terms[0]) ? ReadOnly(ToObject(result)) : ToObject(result);
  }

 private:
  Argument Named(const Object& object, std::string_view name) const {
    return {graph_, object, name_, name};
  }

  // None if it is not there.
  Object Extract(std::string_view keyword) {
    const auto* found = std::ranges::find(keywords_, keyword);
    if (found == keywords_.end()) return None();
    const auto value = values_.end() - (keywords_.end() - found);
    std::rotate(value, value + 1, values_.end());
    keywords_.erase(found);
    Object extracted = std::move(values_.back());
    values_ = values_.first(values_.size() - 1);
    return extracted;
  }

  Term CastWithinKind(const Term& term, Dtype dtype) const {
    const auto* number = std::get_if<Value>(&term);
    const Dtype own = number ? number->dtype : std::get<Tensor>(term).dtype();
    if (!CastsWithinKind(number && number->integer ? Dtype::kUint8 : own, dtype))
      Throw(ErrorKind::kType,
            absl::StrCat(name_, " cannot cast ", NameOf(own), " to ", NameOf(dtype)));
    return number ? Term(OrThrow(number->As(dtype))) : Term(Cast(std::get<Tensor>(term), dtype));
  }

  // Keeps the elements of `out` that the mask leaves out.
  Tensor Selected(const Tensor& result, const Object& mask) const {
    if (mask.As<None>()) return result;
    const Tensor old = out_.As<Array>()->Read();
    return Where(ToTerm(graph_, mask), std::get<Tensor>(CastWithinKind(result, old.dtype())), old);
  }

  // NumPy's are read-only, as a write to them would be lost.
  bool IsImaginaryZeros(const Term& x) const {
    return name_ == "imag" && std::holds_alternative<Tensor>(x);
  }
  static Object ReadOnly(Object object) {
    std::get<Array>(object).read_only = true;
    return object;
  }

  Graph& graph_;
  std::string_view name_;
  std::span<Object> values_;
  absl::InlinedVector<std::string_view, 4> keywords_;
  Object out_;
};

bool IsOneNumber(const Object& object) {
  return object.As<Value>() || (object.As<Array>() && object.As<Array>()->layout.rank() == 0);
}

// Where Python has a function of NumPy's name, and these arguments show that it is the one meant.
bool IsPythonsOwn(std::string_view name, CallArguments args) {
  if (!args.keywords.empty() || args.values.empty()) return false;
  const auto* first = args.values[0].As<Value>();
  if (name == "round") return args.values.size() == 1 && first && first->weak;
  return (name == "min" || name == "max") && args.values.size() > 1 &&
         std::ranges::all_of(args.values, IsOneNumber);
}

Object CallByName(Graph& graph, std::string_view name, bool of_numpy, CallArguments args) {
  if (!of_numpy && IsPythonsOwn(name, args))
    return Call(graph, name, args).Run(*FindFunction(absl::StrCat("builtins.", name)));
  const auto* array = args.values.size() == 1 ? args.values[0].As<Array>() : nullptr;
  if (array && name == "real" && !IsComplex(array->dtype())) return *array;
  if (array && (name == "real" || name == "imag") && IsComplex(array->dtype()) &&
      !array->is_scalar) {
    return Array{array->cell, array->layout, name == "real" ? Op::kReal : Op::kImag,
                 array->read_only};
  }
  const Elementwise* function = FindElementwise(name, of_numpy);
  if (function && !IsNonzeroCall(name, args.values.size()))
    return Call(graph, name, args).Run(*function);
  if (const Callable* callable = FindFunction(name)) return Call(graph, name, args).Run(*callable);
  if (const Object* constant = FindConstant(name); constant && constant->As<Dtype>())
    return Call(graph, name, args).Run(*FindElementwise(NameOf(*constant->As<Dtype>())));
  Throw(ErrorKind::kName, "unknown function " + Quote(name));
}

// Of objects that are no arrays.
bool AreEqual(const Object& a, const Object& b) {
  if (a.As<Array>() || b.As<Array>())
    Throw(ErrorKind::kValue, "arrays within tuples or lists cannot be compared");
  if (const auto* text = b.As<std::string>(); text && a.As<Dtype>())
    return DtypeSpelled(*text) == *a.As<Dtype>() && !text->starts_with('>');
  if (a.As<std::string>() && b.As<Dtype>()) return AreEqual(b, a);
  if (a.index() != b.index()) return false;
  if (const auto* x = a.As<Sequence>()) {
    const auto* y = b.As<Sequence>();
    return x->is_list == y->is_list && std::ranges::equal(x->items, y->items, AreEqual);
  }
  if (!a.As<Value>())
    return a.As<std::string>() ? *a.As<std::string>() == *b.As<std::string>()
                               : Describe(a) == Describe(b);
  const std::array<Term, 2> terms = {*a.As<Value>(), *b.As<Value>()};
  return std::get<Value>(Apply(*FindElementwise("=="), terms)).bits[0] != 0;
}

Sequence Repeated(const Sequence& sequence, const Integer& times) {
  Sequence result = {.is_list = sequence.is_list};
  if (sequence.items.empty()) return result;
  if (times.near() * CountItems(sequence) > kMaxItems)
    Throw(ErrorKind::kValue, absl::StrCat("a tuple or list has up to ", kMaxItems, " items"));
  for (int64_t i = 0; i < times.near(); ++i)
    result.items.insert(result.items.end(), sequence.items.begin(), sequence.items.end());
  return result;
}

// Python's own operators, on such things as shapes and dtypes.
Object ApplyToPlainObjects(std::string_view op, const Object& a, const Object* b) {
  if (op == "==" || op == "!=") return Value::Of(AreEqual(a, *b) == (op == "=="));
  if (op == "+" && b && a.As<Sequence>() && b->As<Sequence>() &&
      a.As<Sequence>()->is_list == b->As<Sequence>()->is_list) {
    Sequence joined = {a.As<Sequence>()->items, a.As<Sequence>()->is_list};
    joined.items.insert(joined.items.end(), b->As<Sequence>()->items.begin(),
                        b->As<Sequence>()->items.end());
    return joined;
  }
  if (op == "*") {
    const auto* sequence = a.As<Sequence>() ? a.As<Sequence>() : b->As<Sequence>();
    if (const std::optional<Integer> times = ToInteger(a.As<Sequence>() ? *b : a);
        sequence && times)
      return Repeated(*sequence, *times);
  }
  Throw(ErrorKind::kType,
        absl::StrCat(Quote(op), " does not take ", Describe(a), b ? " and " + Describe(*b) : ""));
}

bool IsOfNumpy(const Object& object) {
  return object.As<Array>() || (object.As<Value>() && !object.As<Value>()->weak);
}

Object GetItemOf(const Sequence& sequence, const Object& index) {
  const int64_t size = std::ssize(sequence.items);
  if (const auto* slice = index.As<Slice>()) {
    const Layout kept = Sliced(Layout::Dense({size}), 0, *slice);
    Sequence part = {.is_list = sequence.is_list};
    for (int64_t i = 0; i < kept.shape[0]; ++i)
      part.items.push_back(sequence.items[kept.offset + i * kept.strides[0]]);
    return part;
  }
  const std::optional<Integer> position = ToInteger(index);
  if (!position)
    Throw(ErrorKind::kType,
          "a tuple or list takes an integer or a slice as its index, not " + Describe(index));
  if (*position < Integer(-size) || !(*position < Integer(size)))
    Throw(ErrorKind::kIndex,
          absl::StrCat("index ", position->ToString(), " is out of range for ", size, " items"));
  return sequence.items[(static_cast<int64_t>(position->low_bits()) + size) % size];
}

}  // namespace

Object CallFunction(Graph& graph, const SyntaxNode& call, CallArguments args) {
  if (call.module.empty()) return CallByName(graph, call.text, call.of_numpy, args);
  return CallByName(graph, absl::StrCat(call.module, ".", call.text), true, args);
}

Object CallMethod(Graph& graph, std::string_view name, CallArguments args) {
  if (const Callable* method = FindMethod(name)) return Call(graph, name, args).Run(*method);
  const Object& object = args.values[0];
  if ((object.As<Array>() || object.As<Value>()) && (FindElementwise(name) || FindFunction(name)))
    return CallByName(graph, name, true, args);
  Throw(ErrorKind::kName, absl::StrCat(Describe(object), " has no method ", Quote(name)));
}

Object GetAttribute(Graph& graph, const Object& object, std::string_view name) {
  if (const auto* tuple = object.As<Sequence>()) {
    const auto field = std::ranges::find(tuple->fields, name);
    if (field != tuple->fields.end()) return tuple->items[field - tuple->fields.begin()];
  } else if (object.As<Array>() || object.As<Value>()) {
    Object copy = object;
    if (const Callable* attribute = FindAttribute(name))
      return Call(graph, name, {{&copy, 1}}).Run(*attribute);
    if (name == "real" || name == "imag") {
      const Object part = CallByName(graph, name, true, {{&copy, 1}});
      return IsOfNumpy(object) ? part : part.As<Value>()->Weakened();
    }
  } else if (object.As<Dtype>() && name == "itemsize") {
    return Value::Of(Integer(SizeOf(*object.As<Dtype>())));
  }
  Throw(ErrorKind::kName, absl::StrCat(Describe(object), " has no attribute ", Quote(name)));
}

Object ApplyOperator(Graph& graph, std::string_view op, const Object& a, const Object* b) {
  const bool are_numbers = a.As<Value>() && (!b || b->As<Value>());
  if (!are_numbers && !IsOfNumpy(a) && !(b && IsOfNumpy(*b))) return ApplyToPlainObjects(op, a, b);
  if (!b) return ToObject(Apply(*FindOperator(op, 1), std::array{ToTerm(graph, a)}));
  if (op == "@") return ToObject(Matmul(ToArray(graph, a).Read(), ToArray(graph, *b).Read()));
  return ToObject(Apply(*FindOperator(op, 2), std::array{ToTerm(graph, a), ToTerm(graph, *b)}));
}

Object GetItem(Graph& graph, const Object& object, const Object& index) {
  if (const auto* sequence = object.As<Sequence>()) return GetItemOf(*sequence, index);
  if (!object.As<Array>() && !object.As<Value>())
    Throw(ErrorKind::kType, Describe(object) + " cannot be indexed");
  return Index(ToArray(graph, object), index);
}

Slice MakeSlice(const Object& start, const Object& stop, const Object& step) {
  const auto bound = [](const Object& object) -> std::optional<int64_t> {
    if (object.As<None>()) return std::nullopt;
    const std::optional<Integer> integer = ToInteger(object);
    if (!integer)
      Throw(ErrorKind::kType, "a slice takes integers or None, not " + Describe(object));
    // Past this, all act alike.
    constexpr long double kFar = 2 * kMaxElements;
    return static_cast<int64_t>(std::clamp(integer->near(), -kFar, kFar));
  };
  return {bound(start), bound(stop), bound(step)};
}

}  // namespace gpuferry::server
