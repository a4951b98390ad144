#pragma once

// The loops around a body. The interpreter and the compiled kernels both run in these, and the
// order in which a reduction combines follows from the Geometry alone, so they give the same bits.
//
//   struct Body {
//     using Offset = ...;           // int32_t or int64_t
//     struct Totals;                // one total for each reduction
//     static constexpr int kWidth;  // the adjacent points in a pack; for a reduction, 1 or group()
//     static constexpr int kBatch;  // the packs to take at once, so that their loads overlap
//     static constexpr int kDepth;  // instead of that, the tiles of a reduction to take at once
//     static constexpr bool kTail;  // whether the last pack may be incomplete
//     static constexpr int kUnrolledAxes;
//     geometry(), layout(), group(), word(i)
//
//     // Visits a pack at each point. Lane k of pack n goes to totals[n * kPerPack + k * kPerLane].
//     template <int kLanes, int kPerPack, int kPerLane, int kPacks>
//     void Visit(const Point (&at)[kPacks], Totals* totals) const;
//     // Calls use(reducer, total) for each reduction.
//     void ForEach(Totals& totals, auto use) const;
//   };
//
//   struct Reducer {
//     number, Empty(), Merge(a, b), Write(body, total, point, part)
//   };

#include "server/device/cuda/loops/kernel/totals.h"

namespace gpuferry::server::loops {

template <int kLanes, typename Body>
GF_INLINE void VisitOne(const Body& body, Point point) {
  const Point at[] = {point};
  body.template Visit<kLanes, 0, 0>(at, nullptr);
}

template <typename Body>
GF_INLINE void Map(const Body& body) {
  constexpr uint32_t kRound = kThreads * Body::kWidth;
  constexpr uint32_t kTile = kRound * Body::kBatch;
  const Geometry& geometry = body.geometry();
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < geometry.end_tile; tile += gridDim.x) {
    uint32_t next = tile * kTile + threadIdx.x * Body::kWidth;
    if constexpr (Body::kBatch > 1) {
      if ((tile + 1) * kTile <= geometry.kept) {
        Point at[Body::kBatch];
#pragma unroll
        for (int n = 0; n < Body::kBatch; ++n) at[n] = {next + n * kRound};
        body.template Visit<Body::kWidth, 0, 0>(at, nullptr);
        continue;
      }
    }
    const uint32_t end = min((tile + 1) * kTile, geometry.kept);
#pragma unroll 1
    for (; next + Body::kWidth <= end; next += kRound) VisitOne<Body::kWidth>(body, {next});
    if constexpr (Body::kTail) {
#pragma unroll 1
      for (; next < end; ++next) VisitOne<1>(body, {next});
    }
  }
}

template <typename Body>
GF_INLINE void MapStacks(const Body& body) {
  const Geometry& geometry = body.geometry();
  const uint32_t stack = blockIdx.x * kThreads + threadIdx.x;
  if (stack >= geometry.kept) return;
  const Divisor columns = ExtentOf(body, body.layout().rank - 1);
  const uint32_t rows = ExtentOf(body, body.layout().rank - 2).value;
  const uint32_t band = Quotient(stack, columns);
  const uint32_t plane = Quotient(band, geometry.across);
  const uint32_t row = (band - plane * geometry.across.value) * Body::kBatch;
  const uint32_t first = (plane * rows + row) * columns.value + (stack - band * columns.value);
  if (row + Body::kBatch <= rows) {
    Point at[Body::kBatch];
#pragma unroll
    for (uint32_t n = 0; n < Body::kBatch; ++n) at[n] = {first, 0, n};
    body.template Visit<1, 0, 0>(at, nullptr);
  } else {
#pragma unroll 1
    for (uint32_t n = 0; row + n < rows; ++n) VisitOne<1>(body, {first, 0, n});
  }
}

// Visits one lane's share of the reduced axes, in ascending order. `turn` numbers the lane among
// those of all parts.
template <bool kAlongRows, typename Body>
GF_INLINE void Accumulate(const Body& body, Point (&at)[Body::kDepth], uint32_t turn,
                          typename Body::Totals* totals) {
  constexpr int kPerLane = kAlongRows ? 0 : 1;
  const Geometry& geometry = body.geometry();
  const uint32_t group = kAlongRows ? body.group() : 1;
  const uint32_t stride = geometry.parts * geometry.lanes * group;
  uint32_t next = turn * group;
  if constexpr (Body::kBatch > 1) {
#pragma unroll 1
    for (; next + (Body::kBatch - 1) * stride + group <= geometry.reduced;
         next += Body::kBatch * stride) {
      Point batch[Body::kBatch];
#pragma unroll
      for (int n = 0; n < Body::kBatch; ++n) batch[n] = {at[0].kept, next + n * stride};
      body.template Visit<Body::kWidth, 0, kPerLane>(batch, totals);
    }
  }
  if constexpr (!kAlongRows || Body::kWidth > 1) {
#pragma unroll 1
    for (; next + group <= geometry.reduced; next += stride) {
#pragma unroll
      for (Point& point : at) point.reduced = next;
      body.template Visit<Body::kWidth, kAlongRows ? 1 : Body::kWidth, kPerLane>(at, totals);
    }
  }
  if constexpr (kAlongRows && (Body::kWidth == 1 || Body::kTail)) {
#pragma unroll 1
    for (; next < geometry.reduced; next += stride) {
#pragma unroll 1
      for (uint32_t k = 0; k < group && next + k < geometry.reduced; ++k) {
#pragma unroll
        for (Point& point : at) point.reduced = next + k;
        body.template Visit<1, 1, 0>(at, totals);
      }
    }
  }
}

GF_INLINE Cell* PartialsOf(const Geometry& geometry, int reduction, uint32_t kept) {
  return Global<Cell>(geometry.partials) +
         (uint64_t{geometry.kept} * reduction + kept) * geometry.parts;
}

template <typename Body, typename Reducer, typename Total>
GF_INLINE void Deliver(const Body& body, const Reducer& reducer, Total total, uint32_t kept,
                       uint32_t part) {
  const Geometry& geometry = body.geometry();
  if (geometry.stage == Stage::kWhole) return reducer.Write(body, total, {kept}, part);
  Cell& partial = PartialsOf(geometry, reducer.number, kept)[part];
  if (geometry.stage == Stage::kMorePartials) total = reducer.Merge(BitsAs<Total>(partial), total);
  partial = BitsAs<Cell>(total);
}

// Its geometry is along rows, whatever that of the earlier stages was.
template <typename Body>
GF_INLINE void Finish(const Body& body) {
  const Geometry& geometry = body.geometry();
  const uint32_t slot = Quotient(threadIdx.x, geometry.adjacent);
  const uint32_t lane = threadIdx.x - slot * geometry.lanes;
#pragma unroll 1
  for (uint32_t tile = blockIdx.x; tile < geometry.end_tile; tile += gridDim.x) {
    const uint32_t kept = tile * geometry.slots + slot;
    const uint32_t parts = kept < geometry.kept ? geometry.parts : 0;
    typename Body::Totals totals;
    body.ForEach(totals, [&]<typename Total>(const auto& reducer, Total& total) {
      total = reducer.Empty();
#pragma unroll 4
      for (uint32_t part = lane; part < parts; part += geometry.lanes) {
        const Cell partial = PartialsOf(geometry, reducer.number, kept)[part];
        total = reducer.Merge(total, BitsAs<Total>(partial));
      }
      total = MergeAdjacent(reducer, total, lane, geometry.lanes);
      if (lane == 0 && parts > 0) reducer.Write(body, total, {kept}, 0);
    });
  }
}

// With a depth above 1 there is only one part, and a thread that runs out of results visits the
// last one again.
template <bool kAlongRows, typename Body>
GF_INLINE void Reduce(const Body& body) {
  constexpr int kDepth = Body::kDepth;
  constexpr int kAcross = kAlongRows ? 1 : Body::kWidth;
  const Geometry& geometry = body.geometry();
  const uint32_t far = Quotient(threadIdx.x, geometry.adjacent);
  const uint32_t near = threadIdx.x - far * geometry.adjacent.value;
  const uint32_t slot = kAlongRows ? far : near;
  const uint32_t lane = kAlongRows ? near : far;
  const uint32_t group = kAlongRows ? 1 : body.group();
  const uint32_t per_tile = geometry.slots * group;
  const uint32_t end =
      kDepth > 1 ? min(geometry.kept, geometry.end_tile * per_tile) : geometry.kept;
  const uint32_t block = geometry.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
#pragma unroll 1
  for (uint32_t tile = geometry.first_tile + block * kDepth; tile < geometry.end_tile;
       tile += gridDim.x * kDepth) {
    const uint32_t part = kDepth > 1 ? 0 : Quotient(tile, geometry.across);
    const uint32_t first = (tile - part * geometry.across.value) * per_tile + slot * group;
#pragma unroll 1
    for (uint32_t done = 0; done < group; done += kAcross) {
      typename Body::Totals totals[kDepth * kAcross];
#pragma unroll
      for (auto& some : totals)
        body.ForEach(some, [](const auto& reducer, auto& total) { total = reducer.Empty(); });
      if (first < end && lane < geometry.lanes) {
        Point at[kDepth];
#pragma unroll
        for (int n = 0; n < kDepth; ++n) at[n] = {min(first + done + n * per_tile, end - kAcross)};
        Accumulate<kAlongRows>(body, at, part * geometry.lanes + lane, totals);
      }
#pragma unroll
      for (int n = 0; n < kDepth * kAcross; ++n) {
        const uint32_t kept = first + done + n / kAcross * per_tile + n % kAcross;
        body.ForEach(totals[n], [&](const auto& reducer, auto total) {
          if constexpr (kAlongRows) {
            total = MergeAdjacent(reducer, total, lane, geometry.lanes);
          } else {
            total = MergeInBlock(reducer, total, lane, geometry.lanes, geometry.slots);
          }
          if (lane == 0 && kept < end) Deliver(body, reducer, total, kept, part);
        });
      }
    }
  }
}

}  // namespace gpuferry::server::loops
