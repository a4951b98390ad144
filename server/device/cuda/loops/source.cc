#include "server/device/cuda/loops/source.h"

#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"

namespace gpuferry::server::loops {
namespace {

using absl::StrAppend;
using absl::StrCat;
using absl::Substitute;
using absl::SubstituteAndAppend;

// Hundreds of inlined pow or tan would take minutes to compile. Beyond this many, they are called.
constexpr int kMaxInlinedBulky = 16;

// All of a visit's loads come first and its writes last, so that the loads overlap.
constexpr char kSource[] = R"(
#include "server/device/cuda/loops/kernel/skeletons.h"
namespace gpuferry::server::loops {
using namespace operations;
template <typename Stored>
using Register = decltype(Load(Stored()));
@definitions
struct Body {
  using Offset = @offset;
  struct Totals { @totals };
  static constexpr int @widths;
  static constexpr bool kTail = @tail;
  static constexpr int kUnrolledAxes = 8;
  const Geometry& geometry() const { return p.geometry; }
  static constexpr WordLayout layout() { return {@layout}; }
  static constexpr uint32_t group() { return @group; }
  uint64_t word(int at) const { return p.words[at]; }

  template <int kLanes, int kPerPack, int kPerLane, int kPacks>
  GF_INLINE void Visit(const Point (&at)[kPacks], Totals* totals) const {
    @packs
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      @loads
    }
#pragma unroll
    for (int i = 0; i < kPacks * kLanes; ++i) {
      const int n = i / kLanes, k = i % kLanes;
      @steps
    }
#pragma unroll
    for (int n = 0; n < kPacks; ++n) {
      @stores
#pragma unroll
      for (int k = 0; k < kLanes; ++k) {
        @effects
      }
    }
  }
  template <typename Use>
  GF_INLINE void ForEach(Totals& totals, Use use) const { @uses }

  const Parameters<@words>& p;
};
extern "C" __global__ void __launch_bounds__(kThreads) @name(
    const __grid_constant__ Parameters<@words> p) {
  const Body body = {p};
  @run;
}
})";

constexpr char kReducer[] = R"(
struct Reducer$0 {
  using Total = $1;
  static constexpr int number = $0;
  static Total Empty() { return BitsAs<Total>(Cell{$2ULL, $3ULL}); }
  static Total Merge(Total a, Total b) { return $4(a, b); }
  template <typename Body>
  static GF_INLINE void Write(const Body& body, Total total, Point at, uint32_t part) {
    Store(AddressOf<$5>(body, $6, at)[part], $7($8));
  }
};)";

const char* StoredName(Dtype dtype) {
  switch (dtype) {
#define GF_CASE(enumerator, Stored) \
  case Dtype::enumerator:           \
    return #Stored;
    GF_DTYPES(GF_CASE)
#undef GF_CASE
  }
  std::abort();
}

std::string RegisterName(Dtype dtype) { return StrCat("Register<", StoredName(dtype), ">"); }

const char* RunOf(Skeleton skeleton) {
  switch (skeleton) {
    case Skeleton::kMap:
      return "Map(body)";
    case Skeleton::kStacks:
      return "MapStacks(body)";
    case Skeleton::kRows:
      return "p.geometry.stage == Stage::kFinish ? Finish(body) : Reduce<true>(body)";
    case Skeleton::kColumns:
      return "p.geometry.stage == Stage::kFinish ? Finish(body) : Reduce<false>(body)";
  }
  std::abort();
}

class SourceWriter {
 public:
  SourceWriter(const LoweredLoop& loop, const Variant& variant) : loop_(loop), variant_(variant) {}

  std::string Write() && {
    for (size_t i = 0; i < loop_.instructions.size(); ++i) {
      const std::string value = ValueOf(loop_.instructions[i], i);
      StrAppend(&steps_, "const auto v", i, " = ", value, ";\n");
    }
    for (size_t i = 0; i < loop_.writes.size(); ++i) AddWrite(loop_.writes[i], i);
    for (size_t i = 0; i < loop_.reductions.size(); ++i) AddReduction(loop_.reductions[i], i);
    const WordLayout layout = LayoutOf(loop_, variant_);
    return absl::StrReplaceAll(
        kSource, {{"@definitions", absl::StrJoin(definitions_, "\n")},
                  {"@offset", variant_.long_offsets ? "int64_t" : "int32_t"},
                  {"@totals", totals_},
                  {"@widths", Substitute("kWidth = $0, kBatch = $1, kDepth = $2", +variant_.width,
                                         +variant_.batch, +variant_.depth)},
                  {"@tail", variant_.rank == 1 && variant_.width > 1 ? "true" : "false"},
                  {"@layout", Substitute("$0, $1, $2, $3, $4", layout.scalars, +layout.tables,
                                         +layout.walks, +layout.rank, +layout.kept_rank)},
                  {"@group", StrCat(+variant_.group)},
                  {"@packs", packs_},
                  {"@loads", loads_},
                  {"@steps", steps_},
                  {"@stores", stores_},
                  {"@effects", effects_},
                  {"@uses", uses_},
                  {"@words", StrCat(layout.End())},
                  {"@name", kKernelName},
                  {"@run", RunOf(variant_.skeleton)}});
  }

 private:
  // Declares a value for each lane of each pack, and returns how the current one is written.
  std::string Declare(std::string_view type, std::string_view name) {
    SubstituteAndAppend(&packs_, "Pack<$0, kLanes> $1[kPacks];\n", type, name);
    return StrCat(name, "[n].lane[k]");
  }

  // Makes an instruction's value last until the effects.
  std::string Keep(Dtype dtype, std::string_view name, size_t instruction) {
    std::string kept = Declare(RegisterName(dtype), name);
    StrAppend(&steps_, kept, " = v", instruction, ";\n");
    return kept;
  }

  std::string StrideOf(size_t walk) const {
    const Access access = variant_.accesses[walk];
    if (access == Access::kSame) return "0";
    if (access == Access::kAdjacent) return "1";
    return Substitute("StrideOf(*this, $0, $1)", walk, variant_.packed_axis());
  }

  // The end of a call that reads or writes a pack.
  std::string Reach(size_t walk, Dtype dtype, std::string_view pack) const {
    const std::string start =
        Substitute("<kLanes>(AddressOf<$0>(*this, $1, at[n])$2", StoredName(dtype), walk, pack);
    if (variant_.accesses[walk] == Access::kAligned) return StrCat("Whole", start, ");\n");
    return StrCat("Each", start, ", ", StrideOf(walk), ");\n");
  }

  std::string ValueOf(const Instruction& one, size_t number) {
    const auto [a, b, c] = one.args;
    switch (one.op) {
      case Op::kInput:
        StrAppend(&loads_, "in", number, "[n] = Read", Reach(a, one.type, ""));
        return StrCat("Load(", Declare(StoredName(one.type), StrCat("in", number)), ")");
      case Op::kIndex:
        return Substitute("IndexAt(*this, $0, at[n]) + k * $1", a, StrideOf(a));
      case Op::kScalar:
        return Substitute("ScalarAt<$0>(*this, $1)", RegisterName(one.type), a);
      case Op::kGather:
        return Substitute("Load(Gather<$0>(*this, $1, v$2))", StoredName(one.type), b, a);
      case Op::kRequire:
        SubstituteAndAppend(&effects_, "if (!$0) RaiseFlag(*this, $1);\n",
                            Keep(Dtype::kBool, StrCat("met", number), a), c);
        return StrCat("v", b);
      default:
        return StrCat(FunctionOf(one), "(v",
                      absl::StrJoin(std::span(one.args).first(SignatureOf(one.op).arity), ", v"),
                      ")");
    }
  }

  std::string FunctionOf(const Instruction& one) {
    const char* name = SignatureOf(one.op).function;
    if (loop_.bulky <= kMaxInlinedBulky || !IsBulky(one)) return name;
    definitions_.insert(Substitute(
        "template <typename... T> __noinline__ auto Call$0(T... x) { return $0(x...); }", name));
    return StrCat("Call", name);
  }

  void AddWrite(const LoopOutput& write, size_t number) {
    const std::string name = StrCat("out", number);
    if (write.kind == LoopOutput::kStore) {
      SubstituteAndAppend(&steps_, "Store($0, v$1);\n", Declare(StoredName(write.dtype), name),
                          write.value);
      StrAppend(&stores_, "Write", Reach(write.operand, write.dtype, StrCat(", ", name, "[n]")));
      return;
    }
    const std::string function = write.kind == LoopOutput::kScatterAdd ? "ScatterAdd"
                                 : write.kind == LoopOutput::kScatterMax
                                     ? "ScatterMax"
                                     : StrCat("Scatter<", StoredName(write.dtype), ">");
    const std::string index = Keep(Dtype::kInt64, StrCat("to", number), write.index);
    SubstituteAndAppend(&effects_, "$0(*this, $1, $2, $3);\n", function, write.operand, index,
                        Keep(write.dtype, name, write.value));
  }

  void AddReduction(const LoweredReduction& one, size_t number) {
    std::string total = RegisterName(one.type);
    std::string merge = SignatureOf(one.merge).function;
    std::string value = StrCat("v", one.output.value);
    if (one.ranked) {
      total = StrCat("Ranked<", total, ">");
      merge = one.merge == Op::kLess ? "Winner<true>" : "Winner<false>";
      value = StrCat("{", value, ", v", one.output.index, "}");
    }
    definitions_.insert(Substitute(kReducer, number, total, one.empty.low, one.empty.high, merge,
                                   StoredName(one.output.dtype), one.output.operand,
                                   SignatureOf(CastTo(one.output.dtype)).function,
                                   one.ranked ? "total.index" : "total"));
    SubstituteAndAppend(&totals_, "Reducer$0::Total t$0;", number);
    SubstituteAndAppend(&uses_, "use(Reducer$0(), totals.t$0);", number);
    SubstituteAndAppend(&steps_,
                        "auto& t$0 = totals[n * kPerPack + k * kPerLane].t$0;\n"
                        "t$0 = Reducer$0::Merge(t$0, $1);\n",
                        number, value);
  }

  const LoweredLoop& loop_;
  const Variant& variant_;
  std::set<std::string> definitions_;
  std::string totals_, packs_, loads_, steps_, stores_, effects_, uses_;
};

}  // namespace

std::string GenerateSource(const LoweredLoop& loop, const Variant& variant) {
  return SourceWriter(loop, variant).Write();
}

}  // namespace gpuferry::server::loops
