#include "server/device/cuda/loops/launches.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/functional/function_ref.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/cuda/loops/kernel/interpreter.h"

namespace gpuferry::server::loops {
namespace {

constexpr int64_t kMaxBoxPoints = int64_t{1} << 30;  // among the kept axes, and among the reduced
constexpr int64_t kLaunchCost = int64_t{1} << 35;    // some milliseconds, as LoweredLoop::cost
constexpr int64_t kInterpretedStepCost = 64;
constexpr int64_t kLeastTilesInLaunch = 512;
// A longer reduction is cut into slabs, which add to the same partials one after another.
constexpr int64_t kMaxPointsInLane = 1024;
constexpr int64_t kMaxKeptWithPartials = 1 << 20;
// Each block of the interpreter has to copy the script.
constexpr int64_t kMaxInterpreterBlocks = 4096;
// It has fewer loads in flight, so it needs more blocks to do as much.
constexpr int64_t kInterpreterBlocksForOne = 8;

// Within what CUDA lets a launch pass.
constexpr int kMaxWords = 4000;

Divisor DivisorOf(int64_t number) {
  const auto value = static_cast<uint32_t>(number);
  const auto shift = static_cast<uint32_t>(std::bit_width(value - 1));
  const uint64_t magic = (((uint64_t{1} << shift) - value) << 32) / value + 1;
  return {value, static_cast<uint32_t>(magic), shift};
}

// Goes through the loop's points in boxes.
class Launcher {
 public:
  Launcher(const ArrangedCall& work, Workbench* workbench, int64_t max_blocks)
      : work_(work),
        variant_(work.arrangement.variant),
        workbench_(workbench),
        max_blocks_(max_blocks),
        corner_(variant_.rank, 0),
        extents_(work.call.extents) {}

  absl::Status MapInPieces() {
    return Cut(0, variant_.rank, PointsInLaunch(/*compiled=*/true), [&] {
      return Cut(0, variant_.rank, PointsInLaunch(IsCompiled()), [&] {
        GF_RETURN_IF_ERROR(YieldAfterFirst());
        return Map();
      });
    });
  }

  absl::Status Map() {
    const void* function = work_.kernel.function();
    Geometry geometry = {.kept = static_cast<uint32_t>(kept())};
    int64_t per_tile = kThreads;
    if (function != nullptr && variant_.skeleton == Skeleton::kStacks) {
      const int64_t rows = extents_[variant_.rank - 2];
      geometry.across = DivisorOf(DivideUp(rows, variant_.batch));
      geometry.kept = geometry.kept / rows * geometry.across.value;
    } else if (function != nullptr) {
      per_tile *= int64_t{variant_.width} * variant_.batch;
    }
    geometry.end_tile = DivideUp(geometry.kept, per_tile);
    return Launch(function, geometry, geometry.end_tile);
  }

  absl::Status ReduceInPieces() {
    const int64_t parts = work_.arrangement.parts;
    const int64_t slab = parts * work_.arrangement.lanes * kMaxPointsInLane;
    if (parts == 1 && reduced() <= slab)
      return Cut(0, variant_.kept_rank, kMaxBoxPoints, [&] { return ReduceBox(Stage::kWhole); });

    const int64_t most_kept = std::min(kept(), kMaxKeptWithPartials);
    GF_ASSIGN_OR_RETURN(partials_, workbench_->Scratch(work_.loop.reductions.size() * most_kept *
                                                       parts * sizeof(Cell)));
    return Cut(0, variant_.kept_rank, most_kept, [&] {
      Stage stage = Stage::kFirstPartials;
      GF_RETURN_IF_ERROR(Cut(variant_.kept_rank, variant_.rank, slab, [&] {
        return ReduceBox(std::exchange(stage, Stage::kMorePartials));
      }));
      return Finish();
    });
  }

  absl::Status ReduceAtOnce() {
    const Geometry geometry = ReductionGeometry(Stage::kWhole);
    return Launch(work_.kernel.function(), geometry, geometry.end_tile);
  }

 private:
  int64_t kept() const { return CountAmong(extents_, 0, variant_.kept_rank); }
  int64_t reduced() const { return CountAmong(extents_, variant_.kept_rank, variant_.rank); }
  bool IsCompiled() const { return work_.kernel.function() != nullptr; }

  // A power of 2, so that a cut through the last axis keeps packs whole and aligned.
  int64_t PointsInLaunch(bool compiled) const {
    const int64_t cost =
        work_.loop.cost + (compiled ? 0 : kInterpretedStepCost * std::ssize(work_.loop.script));
    return std::min(kMaxBoxPoints,
                    static_cast<int64_t>(std::bit_floor<uint64_t>(kLaunchCost / cost)));
  }

  absl::Status YieldAfterFirst() {
    return std::exchange(launched_, true) ? workbench_->Yield() : absl::OkStatus();
  }

  // Narrows the box to each piece in turn, in C order. A piece has at most `most` points among the
  // axes [axis, end).
  absl::Status Cut(int axis, int end, int64_t most, absl::FunctionRef<absl::Status()> use) {
    if (CountAmong(extents_, axis, end) <= most) return use();
    const int64_t corner = corner_[axis];
    const int64_t extent = extents_[axis];
    const int64_t step = std::max<int64_t>(most / CountAmong(extents_, axis + 1, end), 1);
    for (int64_t done = 0; done < extent; done += step) {
      corner_[axis] = corner + done;
      extents_[axis] = std::min(step, extent - done);
      GF_RETURN_IF_ERROR(Cut(axis + 1, end, most, use));
    }
    corner_[axis] = corner;
    extents_[axis] = extent;
    return absl::OkStatus();
  }

  Geometry ReductionGeometry(Stage stage) const {
    const auto& [variant, slots, lanes, parts] = work_.arrangement;
    const bool rows = variant.skeleton == Skeleton::kRows;
    const int64_t across = DivideUp(kept(), int64_t{slots} * (rows ? 1 : variant.group));
    return {.kept = static_cast<uint32_t>(kept()),
            .reduced = static_cast<uint32_t>(reduced()),
            .end_tile = static_cast<uint32_t>(across * parts),
            .slots = slots,
            .lanes = lanes,
            .parts = parts,
            .adjacent = DivisorOf(rows ? lanes : slots),
            .across = DivisorOf(across),
            .stage = stage,
            // Most other work ends with the last rows, and leaves those in the cache.
            .backwards = rows && parts == 1};
  }

  absl::Status ReduceBox(Stage stage) {
    Geometry geometry = ReductionGeometry(stage);
    const int64_t tiles = geometry.end_tile;
    const int64_t per_tile = DivideUp(kept() * reduced(), tiles);
    for (; geometry.first_tile < tiles; geometry.first_tile = geometry.end_tile) {
      GF_RETURN_IF_ERROR(YieldAfterFirst());
      const void* function = work_.kernel.function();
      const bool compiled = function != nullptr;
      const int64_t count =
          std::min(tiles - geometry.first_tile,
                   std::max(DivideUp(PointsInLaunch(compiled), per_tile), kLeastTilesInLaunch));
      geometry.end_tile = geometry.first_tile + count;
      GF_RETURN_IF_ERROR(
          Launch(function, geometry, DivideUp(count, compiled ? variant_.depth : 1)));
    }
    return absl::OkStatus();
  }

  absl::Status Finish() {
    const uint32_t parts = work_.arrangement.parts;
    const uint32_t lanes = std::clamp(std::bit_floor(parts / 4), 1U, kThreads);
    const Geometry geometry = {
        .kept = static_cast<uint32_t>(kept()),
        .end_tile = static_cast<uint32_t>(DivideUp(kept(), kThreads / lanes)),
        .slots = kThreads / lanes,
        .lanes = lanes,
        .parts = parts,
        .adjacent = DivisorOf(lanes),
        .stage = Stage::kFinish};
    return Launch(work_.kernel.function(), geometry, geometry.end_tile);
  }

  // Fills in the words that WordLayout describes, and returns their end.
  uint64_t* WriteWords(uint64_t* next) const {
    const LoopCall& call = work_.call;
    next = std::ranges::copy(call.scalars.first(work_.loop.scalars), next).out;
    for (const uint16_t table : work_.loop.tables) {
      *next++ = reinterpret_cast<uintptr_t>(call.operands[table].data);
      *next++ = call.operands[table].size;
    }
    for (const int64_t extent : extents_) {
      // Only Finish sees a longer axis, which is a reduced one and of no use to it.
      const Divisor divisor = DivisorOf(std::min(extent, kMaxBoxPoints));
      *next++ = uint64_t{divisor.magic} << 32 | divisor.value;
      *next++ = divisor.shift;
    }
    for (const Walk& walk : work_.loop.walks) {
      const Extents& strides = call.operands[walk.operand].strides;
      uint64_t& start = *next++ = StartOf(walk, call);
      for (int axis = 0; axis < variant_.rank; ++axis) {
        start += corner_[axis] * strides[axis] * walk.size;
        *next++ = strides[axis];
      }
    }
    return next;
  }

  // Without a function, it launches the interpreter.
  absl::Status Launch(const void* function, const Geometry& geometry, int64_t blocks) {
    Parameters<kMaxWords> parameters;  // A kernel takes only as many words as it declares.
    parameters.geometry = geometry;
    parameters.geometry.flags = reinterpret_cast<uintptr_t>(work_.call.flags);
    parameters.geometry.partials = reinterpret_cast<uintptr_t>(partials_);
    parameters.geometry.skeleton = variant_.skeleton;
    parameters.geometry.group = variant_.group;
    parameters.geometry.layout = LayoutOf(work_.loop, variant_);
    if (parameters.geometry.layout.End() > kMaxWords)
      return absl::InternalError("a loop has too many scalars and strides");
    uint64_t* end = WriteWords(parameters.words);
    if (function == nullptr) {
      function = InterpreterKernel();
      std::ranges::copy(work_.loop.script, end);
      blocks = std::min({blocks, kMaxInterpreterBlocks, max_blocks_ * kInterpreterBlocksForOne});
    } else {
      blocks = std::min(blocks, max_blocks_);
    }
    void* pointers[] = {&parameters};
    return work_.context.Call("a kernel launch", [&] {
      return cudaLaunchKernel(function, dim3(blocks), dim3(kThreads), pointers, 0, work_.stream);
    });
  }

  const ArrangedCall& work_;
  const Variant& variant_;
  Workbench* const workbench_;
  const int64_t max_blocks_;
  Extents corner_;
  Extents extents_;
  std::byte* partials_ = nullptr;
  bool launched_ = false;
};

}  // namespace

absl::Status LaunchInPieces(const ArrangedCall& work, Workbench& workbench) {
  Launcher launcher(work, &workbench, kMaxBoxPoints);
  return work.loop.reductions.empty() ? launcher.MapInPieces() : launcher.ReduceInPieces();
}

absl::Status LaunchAtOnce(const ArrangedCall& work, uint64_t max_blocks) {
  Launcher launcher(work, nullptr, static_cast<int64_t>(max_blocks));
  return work.loop.reductions.empty() ? launcher.Map() : launcher.ReduceAtOnce();
}

}  // namespace gpuferry::server::loops
