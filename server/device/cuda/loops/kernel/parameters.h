#pragma once

// What a launch tells a loop's kernel. g++, nvcc and NVRTC all compile this file.

#include "gpuferry/base/float16.h"

#ifdef __CUDACC__
#define GF_EVERYWHERE __host__ __device__
#else
#define GF_EVERYWHERE
#endif

namespace gpuferry::server::loops {

inline constexpr uint32_t kThreads = 256;  // in a block

// Room for any value, and for any reduction under way.
struct alignas(16) Cell {
  uint64_t low;
  uint64_t high;
};

// For numbers below 2^31, n / value is (n + (n * magic >> 32)) >> shift.
struct Divisor {
  uint32_t value;
  uint32_t magic;
  uint32_t shift;
};

enum class Skeleton : uint8_t {
  kMap,      // reduces nothing
  kStacks,   // The same, but a thread takes points of adjacent rows, which often share inputs.
  kRows,     // Adjacent threads work on one result.
  kColumns,  // Adjacent threads work on adjacent results.
};

// What a launch of a reduction does with its totals.
enum class Stage : uint8_t {
  kWhole,          // writes them as results, those of the parts side by side
  kFirstPartials,  // writes them as partials
  kMorePartials,   // merges them into the partials
  kFinish,         // It visits no point, but merges the partials into results.
};

// Where things lie among Parameters::words. A walk is an operand that moves with the loop's axes,
// and a table one that a gather or scatter reaches into.
struct WordLayout {
  // Its address, and then its size.
  GF_EVERYWHERE constexpr int TableAt(int table) const { return scalars + 2 * table; }
  // Its extent as a Divisor, in two words.
  GF_EVERYWHERE constexpr int AxisAt(int axis) const { return TableAt(tables) + 2 * axis; }
  // The address of its first point, or an index's first value, and then its strides.
  GF_EVERYWHERE constexpr int WalkAt(int walk) const { return AxisAt(rank) + walk * (1 + rank); }
  GF_EVERYWHERE constexpr int End() const { return WalkAt(walks); }

  uint16_t scalars;  // They come first.
  uint8_t tables;
  uint8_t walks;
  uint8_t rank;
  uint8_t kept_rank;
};

// A launch covers a box of the loop that is small enough to number its points in 32 bits. A tile is
// one block's work. That of a reduction has `slots` times `lanes` threads: each slot works on its
// own results, and the lanes of all `parts` take turns along the reduced axes.
struct Geometry {
  uint64_t flags;     // the address of LoopCall::flags
  uint64_t partials;  // the address of Cell[reductions][kept][parts]
  uint32_t kept;      // points; for kStacks, stacks
  uint32_t reduced;   // points
  uint32_t first_tile;
  uint32_t end_tile;
  uint32_t slots;
  uint32_t lanes;
  uint32_t parts;
  Divisor adjacent;  // `lanes` along rows, and `slots` along columns
  Divisor across;    // the tiles in a part; for kStacks, the stacks in a column
  Stage stage;
  bool backwards;  // Its blocks take the last tiles first, which changes no result.

  // A compiled kernel has these as constants.
  Skeleton skeleton;
  uint8_t group;  // the adjacent points that a thread of a reduction takes together
  WordLayout layout;
};

template <int kWords>
struct Parameters {
  Geometry geometry;
  uint64_t words[kWords];
};

}  // namespace gpuferry::server::loops
