#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace gpuferry::server::on_cuda {

// Signed and unsigned integers wrap alike.
enum class ScanType : uint8_t { kInteger, kFloat32, kFloat64, kComplex64, kComplex128 };

// A pass over (outer, length, inner). A team of threads, within one warp, takes one chunk of the
// length for some adjacent columns. The totals and their restarts are (outer, chunks, inner), in
// the type that accumulates.
struct ScanPass {
  const void* input;
  const uint8_t* restarts;  // may be null
  void* output;             // If null, the pass writes each chunk's total instead.
  void* totals;             // With an output, it reads these, which have been scanned.
  uint8_t* total_restarts;  // null if `restarts` is
  int64_t length;
  int64_t inner;
  int64_t chunk;  // its length
  int64_t chunks;
  int64_t bands;  // of columns
  int64_t first_team;
  int64_t end_team;
  int column_bits;  // A team has 2^column_bits columns, and 2^lane_bits threads for each.
  int lane_bits;
};

// It takes a ScanPass, in blocks of kBlockThreads.
const void* ScanKernel(ScanType type, bool product);

}  // namespace gpuferry::server::on_cuda
