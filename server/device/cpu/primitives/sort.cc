#include "server/device/cpu/primitives/sort.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "gpuferry/base/status_macros.h"

namespace gpuferry::server::on_cpu {
namespace {

constexpr int64_t kMaxShortRow = 64;
constexpr int64_t kKeysPerStep = 1 << 16;

template <typename Key>
struct Rows {
  Rows(const Sort& sort, const RoutineCall& call)
      : count(call.inputs[0].layout.shape[0]),
        length(call.inputs[0].layout.shape[1]),
        keys(ElementsOf<Key>(call.inputs[0])),
        sorted(sort.indices ? nullptr : ElementsOf<Key>(call.results[0])),
        positions(sort.indices ? ElementsOf<int64_t>(call.results[0]) : nullptr) {}

  int64_t count;
  int64_t length;
  const Key* keys;
  Key* sorted;  // One of these two is null.
  int64_t* positions;
};

// A step is a row.
template <typename Key>
class ComparisonSorter final : public SteppedWork {
 public:
  explicit ComparisonSorter(const Rows<Key>& rows) : rows_(rows) {
    steps = rows.count;
    step_cost = 32 * rows.length;
  }

  void Run(int64_t begin, int64_t end) override {
    std::array<std::pair<uint64_t, int64_t>, kMaxShortRow> items;
    const int64_t length = rows_.length;
    for (int64_t start = begin * length; start < end * length; start += length) {
      for (int64_t i = 0; i < length; ++i) items[i] = {rows_.keys[start + i], i};
      std::sort(items.begin(), items.begin() + length);
      for (int64_t i = 0; i < length; ++i) {
        if (rows_.sorted != nullptr) {
          rows_.sorted[start + i] = static_cast<Key>(items[i].first);
        } else {
          rows_.positions[start + i] = items[i].second;
        }
      }
    }
  }

 private:
  const Rows<Key> rows_;
};

// Each row takes one sweep that counts its bytes, and then one for each byte, from the lowest up,
// that moves it to the scratch memory or back. A step is a piece of a sweep.
template <typename Key>
class RadixSorter final : public SteppedWork {
  static constexpr int kBytes = sizeof(Key);
  static constexpr int kSweeps = 1 + kBytes;

 public:
  static uint64_t ScratchSize(const Rows<Key>& rows) {
    return rows.length * (rows.sorted != nullptr ? sizeof(Key) : sizeof(int64_t) + 2 * sizeof(Key));
  }

  RadixSorter(const Rows<Key>& rows, std::byte* scratch)
      : rows_(rows), pieces_(DivideUp(rows.length, kKeysPerStep)) {
    steps = rows.count * kSweeps * pieces_;
    step_cost = 4 * std::min(rows.length, kKeysPerStep);
    if (rows.positions != nullptr) {
      spare_positions_ = reinterpret_cast<int64_t*>(scratch);
      scratch += rows.length * sizeof(int64_t);
    }
    spare_keys_ = reinterpret_cast<Key*>(scratch);
  }

  void Run(int64_t begin, int64_t end) override {
    for (int64_t step = begin; step < end; ++step) {
      const int64_t start = step / pieces_ / kSweeps * rows_.length;
      const auto sweep = static_cast<int>(step / pieces_ % kSweeps);
      const int64_t first = step % pieces_ * kKeysPerStep;
      const int64_t last = std::min(first + kKeysPerStep, rows_.length);
      sweep == 0 ? Count(start, first, last) : Move(sweep - 1, start, first, last);
    }
  }

 private:
  static uint8_t ByteOf(Key key, int byte) { return static_cast<uint8_t>(key >> 8 * byte); }

  // These take the keys [first, last) of the row that begins at `start`.
  void Count(int64_t start, int64_t first, int64_t last) {
    if (first == 0) places_ = {};
    for (const Key key : std::span(rows_.keys + start + first, rows_.keys + start + last)) {
      for (int byte = 0; byte < kBytes; ++byte) ++places_[byte][ByteOf(key, byte)];
    }
    if (last < rows_.length) return;
    for (auto& places : places_) {
      std::exclusive_scan(places.begin(), places.end(), places.begin(), int64_t{0});
    }
  }

  void Move(int byte, int64_t start, int64_t first, int64_t last) {
    const bool indices = rows_.positions != nullptr;
    Key* from_keys = indices ? spare_keys_ + rows_.length : rows_.sorted + start;
    Key* to_keys = spare_keys_;
    int64_t* from_positions = indices ? rows_.positions + start : nullptr;
    int64_t* to_positions = spare_positions_;
    if (byte % 2 == 1) {
      std::swap(from_keys, to_keys);
      std::swap(from_positions, to_positions);
    }
    const Key* keys = byte == 0 ? rows_.keys + start : from_keys;
    for (int64_t i = first; i < last; ++i) {
      const int64_t place = places_[byte][ByteOf(keys[i], byte)]++;
      to_keys[place] = keys[i];
      if (indices) to_positions[place] = byte == 0 ? i : from_positions[i];
    }
  }

  const Rows<Key> rows_;
  const int64_t pieces_;
  Key* spare_keys_ = nullptr;
  int64_t* spare_positions_ = nullptr;
  std::array<std::array<int64_t, 256>, kBytes> places_{};  // where each byte's next key goes
};

template <typename Key>
absl::StatusOr<std::unique_ptr<SteppedWork>> Prepare(const Rows<Key>& rows, Workbench& workbench) {
  if (rows.length <= kMaxShortRow) return std::make_unique<ComparisonSorter<Key>>(rows);
  GF_ASSIGN_OR_RETURN(std::byte * scratch, workbench.Scratch(RadixSorter<Key>::ScratchSize(rows)));
  return std::make_unique<RadixSorter<Key>>(rows, scratch);
}

}  // namespace

absl::StatusOr<std::unique_ptr<SteppedWork>> PrepareSort(const Sort& sort, const RoutineCall& call,
                                                         Workbench& workbench) {
  return call.inputs[0].dtype == Dtype::kUint32 ? Prepare(Rows<uint32_t>(sort, call), workbench)
                                                : Prepare(Rows<uint64_t>(sort, call), workbench);
}

}  // namespace gpuferry::server::on_cpu
