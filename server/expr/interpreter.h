#pragma once

// The operations as the CPU runs them: on blocks of elements, and on constants.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "server/expr/program.h"

namespace gpuferry::server {

// Whether operations.h has `op` for arguments of a register type. A program holds no others.
bool IsDefined(Op op, Dtype type);

// Applies an operation to `count` elements, which lie side by side in their register types.
using BlockArguments = std::array<const std::byte*, 3>;
using BlockFunction = void (*)(const BlockArguments& in, std::byte* __restrict out, size_t count);
// Null if it is not defined.
BlockFunction FindBlockFunction(Op op, Dtype type);

// These convert between `dtype` as it lies in memory and its register type.
void LoadBlock(Dtype dtype, const std::byte* from, std::byte* to, size_t count);
void StoreBlock(Dtype dtype, const std::byte* from, std::byte* to, size_t count);

// A register type's bytes, padded with zeros.
using ConstantBits = std::array<uint64_t, 2>;

// Applies one operation to constants.
ConstantBits Fold(Op op, Dtype type, std::span<const ConstantBits> args);

}  // namespace gpuferry::server
