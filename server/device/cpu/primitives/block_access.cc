#include "server/device/cpu/primitives/block_access.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "server/expr/operations.h"

namespace gpuferry::server::on_cpu {
namespace {

// Memory need not be aligned to a complex number's size.
template <typename T>
T Get(const std::byte* data, int64_t index) {
  T value;
  std::memcpy(&value, data + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <typename T>
void Put(std::byte* data, int64_t index, T value) {
  std::memcpy(data + index * int64_t{sizeof(T)}, &value, sizeof(T));
}

template <typename Stored>
using Register = decltype(operations::Load(Stored{}));

template <typename Stored>
Stored ToStored(Register<Stored> value) {
  Stored stored;
  operations::Store(stored, value);
  return stored;
}

// Calls `use` with a value of a type that is loaded and stored as `dtype` is.
template <typename Use>
void WithStored(Dtype dtype, Use use) {
  if (dtype == Dtype::kBool) return use(operations::StoredBool{});
  if (dtype == Dtype::kFloat16) return use(operations::StoredHalf{});
  if (dtype == Dtype::kBfloat16) return use(operations::StoredBfloat{});
  switch (SizeOf(dtype)) {
    case 1:
      return use(uint8_t{});
    case 2:
      return use(uint16_t{});
    case 4:
      return use(uint32_t{});
    case 8:
      return use(uint64_t{});
    default:
      return use(std::array<uint64_t, 2>{});
  }
}

bool Reaches(const LoopOperand& operand, int64_t offset) {
  return offset >= 0 && offset < operand.size;
}

}  // namespace

void LoadLanes(Dtype dtype, const std::byte* data, int64_t first, const Pattern& pattern,
               int64_t lanes, std::byte* values) {
  WithStored(dtype, [&]<typename Stored>(Stored) {
    pattern.ForEach(lanes, [=](int64_t lane, int64_t offset) {
      Put(values, lane, operations::Load(Get<Stored>(data, first + offset)));
    });
  });
}

void StoreLanes(Dtype dtype, std::byte* data, int64_t first, const Pattern& pattern, int64_t lanes,
                const std::byte* values) {
  WithStored(dtype, [&]<typename Stored>(Stored) {
    pattern.ForEach(lanes, [=](int64_t lane, int64_t offset) {
      Put(data, first + offset, ToStored<Stored>(Get<Register<Stored>>(values, lane)));
    });
  });
}

void GatherLanes(Dtype dtype, const LoopOperand& from, std::span<const int64_t> offsets,
                 std::byte* values) {
  WithStored(dtype, [&]<typename Stored>(Stored zero) {
    for (int64_t lane = 0; const int64_t offset : offsets) {
      const Stored stored = Reaches(from, offset) ? Get<Stored>(from.data, offset) : zero;
      Put(values, lane++, operations::Load(stored));
    }
  });
}

void ScatterLanes(const LoopOutput& output, const LoopOperand& to, std::span<const int64_t> offsets,
                  const std::byte* values) {
  const auto scatter = [&](auto write) {
    for (int64_t lane = 0; lane < std::ssize(offsets); ++lane) {
      if (Reaches(to, offsets[lane])) write(lane, offsets[lane]);
    }
  };
  if (output.kind == LoopOutput::kScatter) {
    WithStored(output.dtype, [&]<typename Stored>(Stored) {
      scatter([&](int64_t lane, int64_t offset) {
        Put(to.data, offset, ToStored<Stored>(Get<Register<Stored>>(values, lane)));
      });
    });
    return;
  }
  // One thread runs the whole loop, so these need no atomics.
  scatter([&](int64_t lane, int64_t offset) {
    const auto old = Get<int64_t>(to.data, offset);
    const auto value = Get<int64_t>(values, lane);
    Put(to.data, offset,
        output.kind == LoopOutput::kScatterAdd ? operations::Add(old, value)
                                               : std::max(old, value));
  });
}

}  // namespace gpuferry::server::on_cpu
