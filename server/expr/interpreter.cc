#include "server/expr/interpreter.h"

#include <cstdlib>
#include <cstring>
#include <type_traits>
#include <utility>

#include "server/expr/operations.h"

namespace gpuferry::server {
namespace {

using operations::Complex;
using operations::StoredBfloat;
using operations::StoredBool;
using operations::StoredHalf;

template <typename T>
T Get(const std::byte* values, size_t i) {
  T value;
  std::memcpy(&value, values + i * sizeof(T), sizeof(T));
  return value;
}

template <typename T>
void Put(std::byte* values, size_t i, T value) {
  std::memcpy(values + i * sizeof(T), &value, sizeof(T));
}

// Calls `use` with a value of the type in which `dtype` lies in memory.
template <typename Use>
auto WithStored(Dtype dtype, Use use) {
  switch (dtype) {
#define GF_CASE(enumerator, Stored) \
  case Dtype::enumerator:           \
    return use(std::type_identity_t<Stored>{});
    GF_DTYPES(GF_CASE)
#undef GF_CASE
  }
  std::abort();
}

// Null if `Function` does not take these types.
template <typename Function, typename... T, size_t... kIndex>
BlockFunction LoopOver(std::index_sequence<kIndex...>) {
  if constexpr (std::is_invocable_v<Function, T...>) {
    return [](const BlockArguments& arguments, std::byte* __restrict out, size_t count) {
      const BlockArguments in = arguments;  // A copy, which no store can change.
      for (size_t i = 0; i < count; ++i) Put(out, i, Function()(Get<T>(in[kIndex], i)...));
    };
  } else {
    return nullptr;
  }
}

template <Op kOp, size_t kArity, typename T, typename Function>
BlockFunction LoopOf(Function) {
  constexpr std::make_index_sequence<kArity> kIndices;
  if constexpr (kArity == 1) {
    return LoopOver<Function, T>(kIndices);
  } else if constexpr (kArity == 2) {
    return LoopOver<Function, T, T>(kIndices);
  } else {
    return LoopOver<Function, std::conditional_t<kOp == Op::kWhere, bool, T>, T, T>(kIndices);
  }
}

template <typename T>
BlockFunction FindLoopFor(Op op) {
  switch (op) {
#define GF_CASE(Name, text, arity, rule)  \
  case Op::k##Name:                       \
    return LoopOf<Op::k##Name, arity, T>( \
        [](auto... x) -> decltype(operations::Name(x...)) { return operations::Name(x...); });
    GF_OPERATIONS(GF_CASE)
#undef GF_CASE
    default:
      return nullptr;
  }
}

void Apply(Op op, Dtype type, const BlockArguments& in, std::byte* out, size_t count) {
  const BlockFunction loop = FindBlockFunction(op, type);
  if (loop == nullptr) std::abort();  // Going on would send bytes that nothing wrote.
  loop(in, out, count);
}

}  // namespace

BlockFunction FindBlockFunction(Op op, Dtype type) {
  return WithStored(
      type, [&](auto stored) { return FindLoopFor<decltype(operations::Load(stored))>(op); });
}

void LoadBlock(Dtype dtype, const std::byte* from, std::byte* to, size_t count) {
  WithStored(dtype, [&]<typename Stored>(Stored) {
    for (size_t i = 0; i < count; ++i) Put(to, i, operations::Load(Get<Stored>(from, i)));
  });
}

void StoreBlock(Dtype dtype, const std::byte* from, std::byte* to, size_t count) {
  WithStored(dtype, [&]<typename Stored>(Stored stored) {
    for (size_t i = 0; i < count; ++i) {
      operations::Store(stored, Get<decltype(operations::Load(stored))>(from, i));
      Put(to, i, stored);
    }
  });
}

bool IsDefined(Op op, Dtype type) { return FindBlockFunction(op, type) != nullptr; }

ConstantBits Fold(Op op, Dtype type, std::span<const ConstantBits> args) {
  BlockArguments in{};
  for (size_t i = 0; i < args.size(); ++i) in[i] = reinterpret_cast<const std::byte*>(&args[i]);
  ConstantBits result{};
  Apply(op, type, in, reinterpret_cast<std::byte*>(&result), 1);
  return result;
}

}  // namespace gpuferry::server
