#include "server/device/cuda/routines/sort.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"

#include "gpuferry/base/status_macros.h"
#include "server/device/cuda/routines/sort_kernels.h"

namespace gpuferry::server::on_cuda {
namespace {

constexpr char kWhat[] = "a sort";
constexpr int64_t kMaxLength = std::numeric_limits<int>::max();
constexpr int64_t kKeysInBatch = 1 << 24;
// Such a row fills the GPU, so it is a batch of its own.
constexpr int64_t kLongRow = 1 << 21;

// Sorts batches of long rows. Several rows are sorted as one, and then stably by their row numbers.
template <typename Key>
class RadixSorter {
 public:
  RadixSorter(CudaContext& context, cudaStream_t stream) : context_(context), stream_(stream) {}

  // No later batch may be larger.
  absl::Status Prepare(const SortRows<Key>& rows, Workbench& workbench) {
    if (rows.count > rows.length || rows.indices != nullptr) {
      const uint64_t count = rows.count;
      GF_ASSIGN_OR_RETURN(std::byte * sorted, workbench.Scratch(count * sizeof(Key)));
      sorted_ = reinterpret_cast<Key*>(sorted);
      GF_ASSIGN_OR_RETURN(positions_, Numbers(workbench, count));
      GF_ASSIGN_OR_RETURN(by_key_, Numbers(workbench, count));
    }
    if (rows.count > rows.length) {
      GF_ASSIGN_OR_RETURN(row_numbers_, Numbers(workbench, rows.count));
      GF_RETURN_IF_ERROR(SortByRow(rows));
    }
    const size_t for_rows = workspace_bytes_;
    GF_RETURN_IF_ERROR(Sort(rows.keys, sorted_, positions_, by_key_, rows.count, 8 * sizeof(Key)));
    workspace_bytes_ = std::max(workspace_bytes_, for_rows);
    GF_ASSIGN_OR_RETURN(workspace_, workbench.Scratch(workspace_bytes_));
    return absl::OkStatus();
  }

  absl::Status Run(const SortRows<Key>& rows) {
    if (positions_ == nullptr)
      return Sort(rows.keys, rows.sorted, nullptr, nullptr, rows.count, 8 * sizeof(Key));
    GF_RETURN_IF_ERROR(
        context_.Call(kWhat, WriteRowNumbers, nullptr, positions_, rows.count, 1, stream_));
    GF_RETURN_IF_ERROR(Sort(rows.keys, sorted_, positions_, by_key_, rows.count, 8 * sizeof(Key)));
    if (rows.count == rows.length)
      return context_.Call(kWhat, ApplyOrder<Key>, rows, by_key_, stream_);
    GF_RETURN_IF_ERROR(context_.Call(kWhat, WriteRowNumbers, by_key_, row_numbers_, rows.count,
                                     rows.length, stream_));
    GF_RETURN_IF_ERROR(SortByRow(rows));
    return context_.Call(kWhat, ApplyOrder<Key>, rows, positions_, stream_);
  }

 private:
  static absl::StatusOr<uint32_t*> Numbers(Workbench& workbench, uint64_t count) {
    GF_ASSIGN_OR_RETURN(std::byte * bytes, workbench.Scratch(count * sizeof(uint32_t)));
    return reinterpret_cast<uint32_t*>(bytes);
  }

  absl::Status SortByRow(const SortRows<Key>& rows) {
    const auto bits = static_cast<int>(std::bit_width<unsigned>(rows.count / rows.length - 1));
    return Sort(row_numbers_, reinterpret_cast<uint32_t*>(sorted_), by_key_, positions_, rows.count,
                bits);
  }

  // Until there is a workspace, it only finds the size of that.
  template <typename T>
  absl::Status Sort(const T* keys, T* sorted, const uint32_t* values, uint32_t* sorted_values,
                    int count, int bits) {
    return context_.Call(kWhat, [&] {
      return RadixSort(workspace_, workspace_bytes_, keys, sorted, values, sorted_values, count,
                       bits, stream_);
    });
  }

  CudaContext& context_;
  cudaStream_t stream_;
  Key* sorted_ = nullptr;  // which nothing reads
  uint32_t* positions_ = nullptr;
  uint32_t* by_key_ = nullptr;
  uint32_t* row_numbers_ = nullptr;
  std::byte* workspace_ = nullptr;
  size_t workspace_bytes_ = 0;
};

template <typename Key>
absl::Status SortKeys(CudaContext& context, const RoutineCall& call, cudaStream_t stream,
                      Workbench& workbench) {
  const Layout& layout = call.inputs[0].layout;
  const int64_t length = layout.shape[1];
  const int64_t count = layout.shape[0] * length;
  const int64_t batch = length >= kLongRow ? length : kKeysInBatch / length * length;
  const bool indices = std::get<Sort>(call.routine).indices;
  std::byte* result = call.results[0].data;
  RadixSorter<Key> sorter(context, stream);
  for (int64_t done = 0; done < count; done += batch) {
    if (done > 0) GF_RETURN_IF_ERROR(workbench.Yield());
    const SortRows<Key> rows = {
        .keys = reinterpret_cast<const Key*>(call.inputs[0].data) + layout.offset + done,
        .sorted = indices ? nullptr : reinterpret_cast<Key*>(result) + done,
        .indices = indices ? reinterpret_cast<int64_t*>(result) + done : nullptr,
        .count = static_cast<int>(std::min(batch, count - done)),
        .length = static_cast<int>(length)};
    if (length <= kMaxShortRow) {
      GF_RETURN_IF_ERROR(context.Call(kWhat, SortShortRows<Key>, rows, stream));
    } else {
      if (done == 0) GF_RETURN_IF_ERROR(sorter.Prepare(rows, workbench));
      GF_RETURN_IF_ERROR(sorter.Run(rows));
    }
  }
  return absl::OkStatus();
}

// Lends out one piece of memory.
class FixedWorkbench final : public Workbench {
 public:
  explicit FixedWorkbench(std::span<std::byte> memory) : rest_(memory) {}

  absl::StatusOr<std::byte*> Scratch(uint64_t size) override {
    size = (size + 255) / 256 * 256;
    if (size > rest_.size()) return absl::InternalError("too little memory to warm up a sort");
    return std::exchange(rest_, rest_.subspan(size)).data();
  }
  absl::Status Yield() override { return absl::OkStatus(); }

 private:
  std::span<std::byte> rest_;
};

}  // namespace

absl::Status RunSort(CudaContext& context, const RoutineCall& call, cudaStream_t stream,
                     Workbench& workbench) {
  if (const int64_t length = call.inputs[0].layout.shape[1]; length > kMaxLength) {
    return absl::InvalidArgumentError(absl::StrCat(
        "cannot sort ", length, " elements along an axis; the GPU sorts up to ", kMaxLength));
  }
  return call.inputs[0].dtype == Dtype::kUint32
             ? SortKeys<uint32_t>(context, call, stream, workbench)
             : SortKeys<uint64_t>(context, call, stream, workbench);
}

absl::Status WarmUpSort(CudaContext& context, std::span<std::byte> memory, cudaStream_t stream) {
  // CUB has other kernels for what fits one of its tiles.
  for (const int64_t length : {1, kMaxShortRow + 1, 1 << 15}) {
    for (const Dtype dtype : {Dtype::kUint32, Dtype::kUint64}) {
      for (const bool indices : {false, true}) {
        FixedWorkbench workbench(memory);
        GF_ASSIGN_OR_RETURN(std::byte * keys, workbench.Scratch(8 * length));
        GF_ASSIGN_OR_RETURN(std::byte * result, workbench.Scratch(8 * length));
        const Routine routine = Sort{indices};
        const Layout layout = Layout::Dense({1, length});
        GF_RETURN_IF_ERROR(RunSort(
            context,
            {routine, {{dtype, keys, layout}}, {{indices ? Dtype::kInt64 : dtype, result, layout}}},
            stream, workbench));
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace gpuferry::server::on_cuda
