#include "server/device/cpu/primitives/block_reducer.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "server/expr/operations.h"

namespace gpuferry::server::on_cpu {
namespace {

// How many terms are combined in a row, at each level of a tree.
constexpr int64_t kFanIn = 16;

// A rule has a Value that it takes, a State, and functions to start, merge and finish states.
template <Combine kCombine, typename T>
struct ValueRule {
  using Value = T;
  using State = T;

  static T Start(const T* values, const int64_t*, int64_t lane) { return values[lane]; }
  static T Merge(T a, T b) {
    if constexpr (kCombine == Combine::kSum) {
      return operations::Add(a, b);
    } else if constexpr (kCombine == Combine::kProduct) {
      return operations::Multiply(a, b);
    } else if constexpr (kCombine == Combine::kMin) {
      return operations::Minimum(a, b);
    } else {
      return operations::Maximum(a, b);
    }
  }
  // NumPy's sums start at +0, so they are never -0.
  static T Finish(T a) { return kCombine == Combine::kSum ? Merge(T{}, a) : a; }
};

template <Combine kCombine, typename T>
struct IndexRule {
  using Value = T;
  struct State {
    T value;
    int64_t index;
  };

  static State Start(const T* values, const int64_t* indices, int64_t lane) {
    return {values[lane], indices[lane]};
  }
  static State Merge(State a, State b) {
    if (Beats(a.value, b.value)) return a;
    return Beats(b.value, a.value) || b.index < a.index ? b : a;
  }
  static int64_t Finish(State a) { return a.index; }

  static bool Beats(T a, T b) {
    return (kCombine == Combine::kArgMin ? a < b : a > b) ||
           (operations::Isnan(a) && !operations::Isnan(b));
  }
};

template <typename Rule>
class TreeReducer final : public BlockReducer {
  using State = Rule::State;

 public:
  explicit TreeReducer(const Tiling& tiling) : tiling_(tiling) {
    for (int64_t blocks = tiling.blocks_per_result(); blocks > 0; blocks /= kFanIn) {
      levels_.push_back({std::vector<State>(tiling.lanes())});
    }
  }

  void Add(const std::byte* values, const int64_t* indices, int64_t lanes) override {
    levels_[0].Take(lanes, [=](int64_t lane) {
      return Rule::Start(reinterpret_cast<const Rule::Value*>(values), indices, lane);
    });
    size_t level = 0;
    for (int64_t count = ++blocks_; count % kFanIn == 0; count /= kFanIn) Carry(level++);
  }

  int64_t Finish(std::byte* results) override {
    for (size_t level = 0; level + 1 < levels_.size(); ++level) Carry(level);
    blocks_ = 0;
    const int64_t lanes = std::exchange(levels_.back().lanes, 0);
    // At an edge, it is the slower of the two kinds of lanes that are fewer.
    const bool rows = tiling_.along_rows();
    const int64_t fast = std::min(lanes, rows ? tiling_.reduced_lanes() : tiling_.kept_lanes());
    const int64_t kept = rows ? lanes / fast : fast;
    const int64_t terms = lanes / kept;
    auto* out = reinterpret_cast<decltype(Rule::Finish({}))*>(results);
    for (int64_t i = 0; i < kept; ++i) {
      out[i] =
          Rule::Finish(Fold(&levels_.back().states[rows ? i * terms : i], terms, rows ? 1 : kept));
    }
    return kept;
  }

 private:
  struct Level {
    template <typename Source>
    void Take(int64_t count, Source source) {
      State* __restrict to = states.data();
      const int64_t shared = std::min(lanes, count);
      for (int64_t i = 0; i < shared; ++i) to[i] = Rule::Merge(to[i], source(i));
      for (int64_t i = shared; i < count; ++i) to[i] = source(i);
      lanes = std::max(lanes, count);
    }

    std::vector<State> states;
    int64_t lanes = 0;  // that hold something
  };

  void Carry(size_t level) {
    const State* from = levels_[level].states.data();
    levels_[level + 1].Take(std::exchange(levels_[level].lanes, 0),
                            [from](int64_t lane) { return from[lane]; });
  }

  static State Fold(const State* states, int64_t count, int64_t stride) {
    if (count > kFanIn) {
      const int64_t half = count / 2;
      return Rule::Merge(Fold(states, half, stride),
                         Fold(states + half * stride, count - half, stride));
    }
    State total = states[0];
    for (int64_t i = 1; i < count; ++i) total = Rule::Merge(total, states[i * stride]);
    return total;
  }

  const Tiling& tiling_;
  std::vector<Level> levels_;
  int64_t blocks_ = 0;
};

template <template <Combine, typename> typename Rule, Combine kCombine>
std::unique_ptr<BlockReducer> CreateOf(Dtype wide, const Tiling& tiling) {
  if (wide == Dtype::kFloat64) return std::make_unique<TreeReducer<Rule<kCombine, double>>>(tiling);
  if constexpr (kCombine == Combine::kSum || kCombine == Combine::kProduct) {
    if (wide == Dtype::kComplex128) {
      return std::make_unique<TreeReducer<Rule<kCombine, operations::Complex<double>>>>(tiling);
    }
  } else if (wide == Dtype::kInt64) {
    return std::make_unique<TreeReducer<Rule<kCombine, int64_t>>>(tiling);
  }
  return std::make_unique<TreeReducer<Rule<kCombine, uint64_t>>>(tiling);
}

}  // namespace

Dtype WideType(Dtype type) {
  if (IsComplex(type)) return Dtype::kComplex128;
  if (IsFloat(type)) return Dtype::kFloat64;
  return type == Dtype::kUint64 ? type : Dtype::kInt64;
}

std::unique_ptr<BlockReducer> BlockReducer::Create(Combine combine, Dtype wide,
                                                   const Tiling& tiling) {
  switch (combine) {
    case Combine::kSum:
      return CreateOf<ValueRule, Combine::kSum>(wide, tiling);
    case Combine::kProduct:
      return CreateOf<ValueRule, Combine::kProduct>(wide, tiling);
    case Combine::kMin:
      return CreateOf<ValueRule, Combine::kMin>(wide, tiling);
    case Combine::kMax:
      return CreateOf<ValueRule, Combine::kMax>(wide, tiling);
    case Combine::kArgMin:
      return CreateOf<IndexRule, Combine::kArgMin>(wide, tiling);
    case Combine::kArgMax:
      break;
  }
  return CreateOf<IndexRule, Combine::kArgMax>(wide, tiling);
}

}  // namespace gpuferry::server::on_cpu
