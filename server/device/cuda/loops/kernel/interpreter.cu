#include <concepts>
#include <type_traits>
#include <utility>

#include "server/device/cuda/loops/kernel/interpreter.h"
#include "server/device/cuda/loops/kernel/skeletons.h"
#include "server/expr/loop.h"

namespace gpuferry::server::loops {
namespace {

using operations::Complex;
using operations::StoredBfloat;
using operations::StoredBool;
using operations::StoredHalf;

static_assert(static_cast<int>(Op::kRequire) < static_cast<int>(Effect::kStore));

// Each block's copy of its parameters.
__shared__ Parameters<kInterpreterWords> launch;

// Unlike BitsAs, these leave the optimiser nothing to do in hundreds of cases.
template <typename T>
GF_INLINE T FromWord(uint64_t word) {
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(static_cast<uint32_t>(word));
  } else if constexpr (std::is_same_v<T, double>) {
    return __longlong_as_double(static_cast<int64_t>(word));
  } else if constexpr (std::is_same_v<T, Complex<float>>) {
    return {FromWord<float>(word), FromWord<float>(word >> 32)};
  } else if constexpr (std::is_same_v<T, bool>) {
    return static_cast<uint8_t>(word) != 0;
  } else {
    return static_cast<T>(word);
  }
}
template <typename T>
GF_INLINE T FromCell(Cell cell) {
  if constexpr (std::is_same_v<T, Complex<double>>) {
    return {FromWord<double>(cell.low), FromWord<double>(cell.high)};
  } else {
    return FromWord<T>(cell.low);
  }
}

template <std::integral T>
GF_INLINE Cell ToCell(T value) {
  return {static_cast<uint64_t>(value)};
}
GF_INLINE Cell ToCell(float value) { return {__float_as_uint(value)}; }
GF_INLINE Cell ToCell(double value) { return ToCell(__double_as_longlong(value)); }
GF_INLINE Cell ToCell(Complex<float> value) {
  return {ToCell(value.real).low | ToCell(value.imag).low << 32};
}
GF_INLINE Cell ToCell(Complex<double> value) {
  return {ToCell(value.real).low, ToCell(value.imag).low};
}

// These are most of this file's code and build time, so there must be only one copy of each.
template <typename T>
__device__ __noinline__ Cell ApplyTo(Op op, T a, T b, T c) {
  switch (op) {
#define GF_ARGUMENTS_1 a
#define GF_ARGUMENTS_2 a, b
#define GF_ARGUMENTS_3 a, b, c
#define GF_CASE(Name, text, arity, rule)                                \
  case Op::k##Name:                                                     \
    if constexpr (Op::k##Name != Op::kWhere &&                          \
                  requires { operations::Name(GF_ARGUMENTS_##arity); }) \
      return ToCell(operations::Name(GF_ARGUMENTS_##arity));            \
    break;
    GF_OPERATIONS(GF_CASE)
#undef GF_CASE
    default:
      break;
  }
  return {};
}

template <typename Stored>
using Register = decltype(operations::Load(std::declval<Stored>()));

GF_INLINE Cell Apply(uint8_t code, uint8_t type, Cell a, Cell b, Cell c) {
  const auto op = static_cast<Op>(code);
  if (op == Op::kWhere) return FromCell<bool>(a) ? b : c;
  switch (static_cast<Dtype>(type)) {
#define GF_CASE(enumerator, Stored)                                                  \
  case Dtype::enumerator:                                                            \
    return ApplyTo(op, FromCell<Register<Stored>>(a), FromCell<Register<Stored>>(b), \
                   FromCell<Register<Stored>>(c));
    GF_DTYPES(GF_CASE)
#undef GF_CASE
  }
  return {};
}

// For the callers that matter less.
__device__ __noinline__ Cell Apply(uint8_t code, uint8_t type, Cell a, Cell b = {}) {
  return Apply(code, type, a, b, {});
}

// Calls `use` with a value of the type in which a dtype lies in memory.
template <typename Use>
GF_INLINE void WithStored(uint8_t dtype, Use use) {
  switch (static_cast<Dtype>(dtype)) {
#define GF_CASE(enumerator, Stored) \
  case Dtype::enumerator:           \
    return use(std::type_identity_t<Stored>{});
    GF_DTYPES(GF_CASE)
#undef GF_CASE
  }
}

GF_INLINE Cell Read(uint8_t dtype, uint64_t address, int64_t offset) {
  Cell value = {};
  WithStored(dtype, [&]<typename Stored>(Stored) {
    value = ToCell(operations::Load(Global<Stored>(address)[offset]));
  });
  return value;
}

__device__ __noinline__ void Write(uint8_t dtype, uint64_t address, int64_t offset, Cell value) {
  WithStored(dtype, [&]<typename Stored>(Stored stored) {
    operations::Store(stored, FromCell<Register<Stored>>(value));
    Global<Stored>(address)[offset] = stored;
  });
}

GF_INLINE const ScriptHeader& Script() {
  return reinterpret_cast<const ScriptHeader&>(launch.words[launch.geometry.layout.End()]);
}
GF_INLINE const ScriptedReduction* Reductions() {
  return reinterpret_cast<const ScriptedReduction*>(&Script() + 1);
}

__device__ __noinline__ Cell MergeTotals(int number, Cell a, Cell b) {
  const ScriptedReduction& reduction = Reductions()[number];
  const auto apply = [&](uint8_t op, Cell x, Cell y) { return Apply(op, reduction.type, x, y); };
  if (!reduction.ranked) return apply(reduction.merge, a, b);
  if (FromCell<bool>(apply(reduction.merge, a, b))) return a;
  if (FromCell<bool>(apply(reduction.merge, b, a))) return b;
  const auto is_nan = [&](Cell x) {
    return FromCell<bool>(apply(static_cast<uint8_t>(Op::kNotEqual), x, x));
  };
  if (const bool first = is_nan(a); first != is_nan(b)) return first ? a : b;
  return static_cast<int64_t>(b.high) < static_cast<int64_t>(a.high) ? b : a;
}

struct Reducer {
  GF_INLINE Cell Empty() const {
    return {Reductions()[number].empty[0], Reductions()[number].empty[1]};
  }
  GF_INLINE Cell Merge(Cell a, Cell b) const { return MergeTotals(number, a, b); }

  template <typename Body>
  GF_INLINE void Write(const Body& body, Cell total, Point at, uint32_t part) const {
    const ScriptedReduction& reduction = Reductions()[number];
    const Cell result =
        reduction.ranked ? Apply(reduction.cast, static_cast<uint8_t>(Dtype::kInt64), {total.high})
                         : Apply(reduction.cast, reduction.type, total);
    loops::Write(reduction.dtype, body.word(body.layout().WalkAt(reduction.walk)),
                 OffsetOf(body, reduction.walk, at) + part, result);
  }

  int number;
};

__device__ __noinline__ void Execute(Point at, Cell* totals);

struct Body {
  using Offset = int64_t;
  struct Totals {
    Cell cells[kMaxOutputs];
  };
  static constexpr int kWidth = 1;
  static constexpr int kBatch = 1;
  static constexpr int kDepth = 1;
  static constexpr bool kTail = false;
  static constexpr int kUnrolledAxes = 1;

  GF_INLINE const Geometry& geometry() const { return launch.geometry; }
  GF_INLINE WordLayout layout() const { return launch.geometry.layout; }
  GF_INLINE uint32_t group() const { return launch.geometry.group; }
  GF_INLINE uint64_t word(int at) const { return launch.words[at]; }

  template <int kLanes, int kPerPack, int kPerLane>
  GF_INLINE void Visit(const Point (&at)[1], Totals* totals) const {
    Execute(at[0], reinterpret_cast<Cell*>(totals));
  }

  template <typename Use>
  GF_INLINE void ForEach(Totals& totals, Use use) const {
#pragma unroll 1
    for (int i = 0; i < Script().reductions; ++i) use(Reducer{i}, totals.cells[i]);
  }
};

// Takes a step that is no operation.
GF_INLINE Cell Move(Step step, Point at, Cell a, Cell b, Cell* totals) {
  const Body body;
  const WordLayout layout = body.layout();
  const auto index = static_cast<int64_t>(b.low);
  const auto in_table = [&] { return InTable(body, step.place, index); };
  switch (step.code) {
    case static_cast<uint8_t>(Op::kScalar):
      return {body.word(step.place), body.word(step.place + 1)};
    case static_cast<uint8_t>(Op::kInput):
      return Read(step.type, body.word(layout.WalkAt(step.place)), OffsetOf(body, step.place, at));
    case static_cast<uint8_t>(Op::kIndex):
      return ToCell(IndexAt(body, step.place, at));
    case static_cast<uint8_t>(Op::kGather):
      return in_table() ? Read(step.type, body.word(layout.TableAt(step.place)), index) : Cell{};
    case static_cast<uint8_t>(Op::kRequire):
      if (!FromCell<bool>(a)) RaiseFlag(body, step.place);
      return b;
    case static_cast<uint8_t>(Effect::kStore):
      Write(step.type, body.word(layout.WalkAt(step.place)), OffsetOf(body, step.place, at), a);
      break;
    case static_cast<uint8_t>(Effect::kAccumulate):
      if (Reductions()[step.place].ranked) a.high = b.low;
      totals[step.place] = MergeTotals(step.place, totals[step.place], a);
      break;
    case static_cast<uint8_t>(Effect::kScatter):
      if (in_table()) Write(step.type, body.word(layout.TableAt(step.place)), index, a);
      break;
    case static_cast<uint8_t>(Effect::kScatterAdd):
      ScatterAdd(body, step.place, index, static_cast<int64_t>(a.low));
      break;
    case static_cast<uint8_t>(Effect::kScatterMax):
      ScatterMax(body, step.place, index, static_cast<int64_t>(a.low));
      break;
  }
  return {};
}

__device__ __noinline__ void Execute(Point at, Cell* totals) {
  // They lie in local memory, and only complex128 pays for the second halves.
  uint64_t lows[kInterpreterRegisters];
  uint64_t highs[kInterpreterRegisters];
  const auto* next = reinterpret_cast<const Step*>(Reductions() + Script().reductions);
#pragma unroll 1
  for (const Step* end = next + Script().steps; next != end; ++next) {
    const Step step = *next;
    const bool wide = step.type == static_cast<uint8_t>(Dtype::kComplex128);
    const auto get = [&](uint8_t from) { return Cell{lows[from], wide ? highs[from] : 0}; };
    const Cell a = get(step.args[0]);
    const Cell b = get(step.args[1]);
    const Cell result = step.code < static_cast<uint8_t>(Op::kInput)
                            ? Apply(step.code, step.type, a, b, get(step.args[2]))
                            : Move(step, at, a, b, totals);
    lows[step.result] = result.low;
    if (wide || step.code == static_cast<uint8_t>(Op::kToComplex128) ||
        step.code == static_cast<uint8_t>(Op::kMakeComplex)) {
      highs[step.result] = result.high;
    }
  }
}

__global__ void __launch_bounds__(kThreads, 3)
    Interpret(const __grid_constant__ Parameters<kInterpreterWords> parameters) {
  const int script = parameters.geometry.layout.End();
  const int words = script + BitsAs<ScriptHeader>(parameters.words[script]).words;
  for (int i = threadIdx.x; i < words; i += kThreads) launch.words[i] = parameters.words[i];
  if (threadIdx.x == 0) launch.geometry = parameters.geometry;
  __syncthreads();

  if (parameters.geometry.stage == Stage::kFinish) {
    Finish(Body());
  } else if (parameters.geometry.skeleton == Skeleton::kRows) {
    Reduce<true>(Body());
  } else if (parameters.geometry.skeleton == Skeleton::kColumns) {
    Reduce<false>(Body());
  } else {
    Map(Body());
  }
}

}  // namespace

const void* InterpreterKernel() { return reinterpret_cast<const void*>(&Interpret); }

}  // namespace gpuferry::server::loops
