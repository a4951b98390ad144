// A generator is a key and a counter. Each draw is Philox of the two, and so a formula of the
// element's position: it fuses, and does not depend on how a backend divides the work.

#include <array>
#include <cmath>
#include <numbers>
#include <random>

#include "absl/strings/str_cat.h"

#include "server/expr/functions/idioms.h"
#include "server/expr/functions/indexing.h"
#include "server/expr/functions/ordering/searching.h"
#include "server/expr/functions/ordering/sorting.h"
#include "server/expr/functions/reductions.h"
#include "server/expr/functions/tables.h"

namespace gpuferry::server {
namespace {

constexpr std::array kOnlyAxis = {0};

Term Unsigned(uint64_t value) { return Value::Of(Integer(value)); }

Tensor MultiplyHigh(const Tensor& a, const Tensor& b) {
  return a.graph().Map(Op::kMultiplyHigh, Dtype::kUint64, std::array{a, BroadcastTo(b, a.shape())});
}

// The generator of a call.
class Source {
 public:
  explicit Source(const Arguments& args) : graph_(args.graph) {
    const auto* generator = args["generator"].object().As<Generator>();
    if (generator == nullptr) {
      args["generator"].Refuse(ErrorKind::kType, "must come from random.default_rng");
    }
    generator_ = *generator;
  }

  // Of uint64.
  Tensor Bits(const Extents& shape) const {
    const Tensor counters =
        Cast(graph_.Iota(shape), Dtype::kUint64) + Unsigned(*generator_.counter);
    *generator_.counter += counters.size();
    const Tensor key = Full(graph_, shape, Unsigned(generator_.key), Dtype::kUint64);
    return graph_.Map(Op::kPhilox, Dtype::kUint64, std::array{key, counters});
  }

  // In [0, 1).
  Tensor Fractions(const Extents& shape, Dtype dtype = Dtype::kFloat64) const {
    const Tensor bits = Bits(shape);
    if (dtype == Dtype::kFloat32) return Cast(Word(bits, 40), dtype) * 0x1p-24;
    return Cast(Apply(">>", {bits, 11}), dtype) * 0x1p-53;
  }

  // By Box and Muller's method. For float32, one draw has enough bits for both of its numbers.
  Tensor Normals(const Extents& shape, Dtype dtype = Dtype::kFloat64) const {
    Tensor tail;
    Tensor turns;
    if (dtype == Dtype::kFloat32) {
      const Tensor bits = Bits(shape);
      tail = (Cast(Word(bits, 32), dtype) + 0.5) * 0x1p-32;
      turns = Cast(Cast(bits, Dtype::kUint32), dtype) * 0x1p-32;
    } else {
      tail = 1 - Fractions(shape);
      turns = Fractions(shape);
    }
    return Apply("sqrt", {-2 * Apply("log", {tail})}) *
           Apply("cos", {turns * (2 * std::numbers::pi)});
  }

  Tensor Exponentials(const Extents& shape, Dtype dtype = Dtype::kFloat64) const {
    return -Apply("log1p", {-Fractions(shape, dtype)});
  }

  // Of uint64 in [0, span). No value's chance is off by more than 2**-32 of itself: a span that may
  // be `wide` takes 128 bits for each.
  Tensor Below(const Extents& shape, const Tensor& span, bool wide) const {
    const Tensor bits = Bits(shape);
    Tensor scaled = MultiplyHigh(bits, span);
    if (!wide) return scaled;
    const Tensor rest = bits * span;
    const Tensor carry = Less(rest + MultiplyHigh(Bits(shape), span), rest);
    return Where(Equal(span, 0), bits, scaled + carry);  // 2**64 has wrapped to 0.
  }

  Tensor Below(const Extents& shape, Integer::Exact span) const {
    if (span == Integer::Exact{1} << 64) return Bits(shape);
    const Tensor scale = Full(graph_, {}, Value::Of(Integer(span)), Dtype::kUint64);
    return Below(shape, scale, span > Integer::Exact{1} << 32);
  }

  Tensor Permutation(int64_t count) const { return Argsort(Bits({count}), 0); }

 private:
  static Tensor Word(const Tensor& bits, int shift) {
    return Cast(Apply(">>", {bits, shift}), Dtype::kUint32);
  }

  Graph& graph_;
  Generator generator_;
};

uint64_t SeedOf(const Argument& seed) {
  if (IsInexact(Promoted({AsTerm(seed)}))) seed.Refuse(ErrorKind::kType, "must be an integer");
  const long double value = AsExactNumber(seed);
  if (value < 0 || value >= 0x1p64L) seed.Refuse(ErrorKind::kValue, "must be from 0 to 2**64 - 1");
  return static_cast<uint64_t>(value);
}

Object DefaultRng(const Arguments& args) {
  const Argument seed = args["seed"];
  if (seed.object().As<Generator>() != nullptr) return seed.object();
  uint64_t key = 0;
  if (!seed) {
    std::random_device entropy;
    key = std::uniform_int_distribution<uint64_t>()(entropy);
  } else if (seed.object().As<Sequence>() != nullptr) {
    std::vector<uint32_t> words;
    for (const Argument& item : seed.Items()) {
      const uint64_t part = SeedOf(item);
      words.insert(words.end(), {static_cast<uint32_t>(part), static_cast<uint32_t>(part >> 32)});
    }
    std::array<uint32_t, 2> mixed{};
    std::seed_seq(words.begin(), words.end()).generate(mixed.begin(), mixed.end());
    key = uint64_t{mixed[1]} << 32 | mixed[0];
  } else {
    key = SeedOf(seed);
  }
  return Generator{key, std::make_shared<uint64_t>(0)};
}

// The argument "size", to which the parameters must broadcast; or else their own shape.
Extents SampleShape(const Arguments& args, std::initializer_list<Term> parameters = {}) {
  Extents shape = args["size"] ? args["size"].AsShape() : Extents();
  for (const Term& parameter : parameters) {
    const auto* tensor = std::get_if<Tensor>(&parameter);
    if (tensor == nullptr) continue;
    shape = args["size"] ? BroadcastTo(*tensor, shape).shape()
                         : BroadcastShapes(shape, tensor->shape());
  }
  return shape;
}

Term RealParameter(const Argument& argument, double otherwise) {
  if (!argument) return otherwise;
  if (argument.object().As<Value>() != nullptr) return argument.AsDouble();
  const Tensor values = argument.AsTensor();
  if (IsComplex(values.dtype())) argument.Refuse(ErrorKind::kType, "must be real");
  return Cast(values, Dtype::kFloat64);
}

Term ScaleOf(const Arguments& args) {
  const Argument given = args["scale"];
  Term scale = RealParameter(given, 1);
  if (const auto* scales = std::get_if<Tensor>(&scale)) {
    return args.graph.Require(~Less(*scales, 0), *scales,
                              MakeError(ErrorKind::kValue, "scale must not be negative"));
  }
  if (given && given.AsDouble() < 0) given.Refuse(ErrorKind::kValue, "must not be negative");
  return scale;
}

Tensor Standard(const Arguments& args, Tensor (Source::*draw)(const Extents&, Dtype) const) {
  const Dtype dtype = args["dtype"].MaybeDtype().value_or(Dtype::kFloat64);
  if (dtype != Dtype::kFloat32 && dtype != Dtype::kFloat64) {
    args["dtype"].Refuse(ErrorKind::kType, "must be float32 or float64");
  }
  return (Source(args).*draw)(SampleShape(args), dtype);
}

Object UniformSample(const Arguments& args) {
  const Term low = RealParameter(args["low"], 0);
  const Term high = RealParameter(args["high"], 1);
  const Tensor width = ToTensor(args.graph, high, Dtype::kFloat64) - low;
  const Tensor checked = args.graph.Require(
      LessEqual(0, width), width, MakeError(ErrorKind::kValue, "high must not be below low"));
  return Source(args).Fractions(SampleShape(args, {low, high})) * checked + low;
}

Object NormalSample(const Arguments& args) {
  const Term mean = RealParameter(args["loc"], 0);
  const Term scale = ScaleOf(args);
  return Source(args).Normals(SampleShape(args, {mean, scale})) * scale + mean;
}

Object ExponentialSample(const Arguments& args) {
  const Term scale = ScaleOf(args);
  return Source(args).Exponentials(SampleShape(args, {scale})) * scale;
}

// Between bounds that are arrays.
Tensor IntegersBetween(const Arguments& args, const Term& low, const Term& high, Dtype dtype) {
  const bool endpoint = args["endpoint"].BoolOr(false);
  const Tensor first = ToTensor(args.graph, low, Promoted({low}));
  const Tensor end = ToTensor(args.graph, high, Promoted({high}));
  if (IsInexact(first.dtype()) || IsInexact(end.dtype())) {
    Throw(ErrorKind::kType, "arrays of bounds must be of integers");
  }
  const Tensor last = endpoint ? end : end - 1;
  const Tensor valid = (endpoint ? LessEqual(first, end) : Less(first, end)) &
                       Equal(Cast(first, dtype), first) & Equal(Cast(last, dtype), last);
  const Tensor start = Cast(first, Dtype::kUint64);
  const Tensor span = args.graph.Require(
      valid, Cast(last, Dtype::kUint64) - start + 1,
      MakeError(ErrorKind::kValue, absl::StrCat("low must be below high, within ", NameOf(dtype))));
  return Cast(Source(args).Below(SampleShape(args, {span}), span, true) + start, dtype);
}

Object Integers(const Arguments& args) {
  const Dtype dtype = args["dtype"].MaybeDtype().value_or(Dtype::kInt64);
  if (IsInexact(dtype)) args["dtype"].Refuse(ErrorKind::kType, "must be an integer dtype or bool");
  const Argument upper = args[args["high"] ? "high" : "low"];
  const Term low = args["high"] ? AsTerm(args["low"]) : Term(0);
  if (std::holds_alternative<Tensor>(low) || upper.object().As<Value>() == nullptr) {
    return IntegersBetween(args, low, AsTerm(upper), dtype);
  }
  const long double first = args["high"] ? std::trunc(AsExactNumber(args["low"])) : 0;
  const long double last =
      std::trunc(AsExactNumber(upper)) - (args["endpoint"].BoolOr(false) ? 0 : 1);
  const bool is_bool = dtype == Dtype::kBool;
  const bool fits = first >= (is_bool ? 0 : Integer::Least(dtype).near()) && first <= last &&
                    last <= (is_bool ? 1 : Integer::Most(dtype).near());
  if (!fits) {
    Throw(ErrorKind::kValue, absl::StrCat("low must be below high, within ", NameOf(dtype)));
  }
  const auto start = static_cast<Integer::Exact>(first);
  const Tensor steps =
      Source(args).Below(SampleShape(args), static_cast<Integer::Exact>(last) - start + 1);
  return Cast(steps + Unsigned(static_cast<uint64_t>(start)), dtype);
}

// An array with an axis to draw from, or else the integers below a number.
struct Population {
  explicit Population(const Arguments& args)
      : items(args["x"].AsTensor()), is_range(items.rank() == 0) {
    if (is_range) items = args.graph.Iota({args["x"].AsInt()});
    axis = args["axis"].AxisOr(0, items.rank());
  }

  int64_t size() const { return items.shape()[axis]; }
  Tensor At(const Tensor& positions) const {
    return is_range ? positions : Take(items, positions, axis);
  }

  Tensor items;
  bool is_range;
  int axis;
};

Tensor Permuted(const Arguments& args) {
  const Population population(args);
  return population.At(Source(args).Permutation(population.size()));
}

Object Shuffle(const Arguments& args) {
  const auto* x = args["x"].object().As<Array>();
  if (x == nullptr || x->layout.rank() == 0)
    args["x"].Refuse(ErrorKind::kType, "must be an array with an axis");
  Overwrite(*x, Permuted(args));
  return None();
}

Tensor ChancesOf(const Argument& given, int64_t count) {
  const Tensor chances = given.AsTensor();
  if (chances.shape() != Extents{count}) {
    given.Refuse(ErrorKind::kValue, absl::StrCat("must be a vector of ", count, " probabilities"));
  }
  const double tolerance = SizeOf(chances.dtype()) == 8   ? 1.5e-8
                           : SizeOf(chances.dtype()) == 4 ? 3.5e-4
                                                          : 0.03;
  const Tensor wide = Cast(chances, Dtype::kFloat64);
  const Tensor complete = LessEqual(Apply("abs", {Sum(wide, kOnlyAxis) - 1}), tolerance);
  return RequireAll(complete & LessEqual(0, wide), wide,
                    "probabilities must sum to 1, and none may be negative");
}

Tensor ChoosePositions(const Arguments& args, int64_t count, const Extents& shape) {
  const Source source(args);
  const int64_t wanted = CountOf(shape);
  const bool replace = args["replace"].BoolOr(true);
  if (wanted > count && (count == 0 || !replace)) {
    Throw(ErrorKind::kValue, absl::StrCat("cannot choose ", wanted, " of ", count, " items"));
  }
  if (!args["p"]) {
    if (replace) return Cast(source.Below(shape, count), Dtype::kInt64);
    return Reshape(Narrow(source.Permutation(count), 0, 0, wanted), shape);
  }
  const Tensor chances = ChancesOf(args["p"], count);
  if (replace && count > 0) {
    const Tensor totals = Cumsum(chances, 0);
    return Searchsorted(totals / Select(totals, 0, count - 1), source.Fractions(shape),
                        Side::kRight);
  }
  // The first to arrive, of items that each come at their own rate.
  const Tensor order = Narrow(Argsort(source.Exponentials({count}) / chances, 0), 0, 0, wanted);
  const absl::Status too_few = MakeError(ErrorKind::kValue, "too few probabilities are above 0");
  return Reshape(args.graph.Require(Less(0, Lookup(chances, order)), order, too_few), shape);
}

Object Choice(const Arguments& args) {
  const Population population(args);
  return population.At(ChoosePositions(args, population.size(), SampleShape(args)));
}

constexpr char kOfStandard[] = "generator size? dtype?";

constexpr Function kFunctions[] = {
    {"random.default_rng", "seed?", DefaultRng},
    {".random", kOfStandard, Bound<Standard, &Source::Fractions>},
    {".standard_normal", kOfStandard, Bound<Standard, &Source::Normals>},
    {".standard_exponential", kOfStandard, Bound<Standard, &Source::Exponentials>},
    {".uniform", "generator low? high? size?", UniformSample},
    {".normal", "generator loc? scale? size?", NormalSample},
    {".exponential", "generator scale? size?", ExponentialSample},
    {".integers", "generator low high? size? dtype? endpoint?", Integers},
    {".permutation", "generator x axis?", Bound<Permuted>},
    {".shuffle", "generator x axis?", Shuffle},
    {".choice", "generator x|a size? replace? p? axis? shuffle?", Choice},
};

}  // namespace

std::span<const Function> RandomFunctions() { return kFunctions; }

}  // namespace gpuferry::server
