#pragma once

// Runs programs on the CPU, one instruction at a time over blocks of elements.

#include <cstddef>
#include <cstdint>
#include <span>

#include "server/expr/program.h"

namespace gpuferry::server {

// Writes `count` elements to `output`; or for a reduction, one value of its output type. A scalar
// is its register type's bytes, padded with zeros.
void Interpret(const Program& program, std::span<const std::byte* const> inputs,
               std::span<const uint64_t> scalars, std::byte* output, uint64_t count);

// Whether operations.h has `op` for arguments of a register type. A program holds no others.
bool IsDefined(Op op, Dtype type);

// Applies one operation to scalars. The instruction's `args` are ignored.
uint64_t Fold(const Instruction& instruction, std::span<const uint64_t> args);

}  // namespace gpuferry::server
