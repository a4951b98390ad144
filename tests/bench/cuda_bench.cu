// The hardware's limits, and plain CUDA C++ as a peer, for run.py. It shares no code with the
// daemon. Usage: cuda_bench copies|fma BYTES_PER_ARRAY REPEATS

#include <memory>

#include "harness.h"

namespace gpuferry::bench {
namespace {

void Check(cudaError_t error) { Require(error == cudaSuccess, cudaGetErrorString(error)); }

using Floats = std::unique_ptr<float[], cudaError_t (*)(void*)>;

Floats OnDevice(size_t count) {
  float* data = nullptr;
  Check(cudaMalloc(&data, count * sizeof(float)));
  return {data, cudaFree};
}

Floats Pinned(size_t count) {
  float* data = nullptr;
  Check(cudaMallocHost(&data, count * sizeof(float)));
  return {data, cudaFreeHost};
}

void Copy(float* to, const float* from, size_t count, cudaStream_t stream = nullptr) {
  Check(cudaMemcpyAsync(to, from, count * sizeof(float), cudaMemcpyDefault, stream));
}

__global__ void Fma(const float* a, const float* b, const float* c, float* out, size_t count) {
  const size_t i = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < count) out[i] = fmaf(a[i], b[i], c[i]);
}

template <typename Body>
std::vector<double> TimeByEvents(int repeats, Body body) {
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  Check(cudaEventCreate(&start));
  Check(cudaEventCreate(&end));
  std::vector<double> seconds;
  for (int i = -2; i < repeats; ++i) {
    body();  // Keeps the GPU busy, so that no launch delay is timed.
    Check(cudaEventRecord(start));
    body();
    Check(cudaEventRecord(end));
    Check(cudaEventSynchronize(end));
    float ms = 0;
    Check(cudaEventElapsedTime(&ms, start, end));
    if (i >= 0) seconds.push_back(ms / 1e3);
  }
  Check(cudaEventDestroy(start));
  Check(cudaEventDestroy(end));
  return seconds;
}

void MeasureCopies(size_t count, int repeats) {
  const Floats from = Pinned(count);
  const Floats to = Pinned(count);
  const Floats first = OnDevice(count);
  const Floats second = OnDevice(count);
  FillRandom({from.get(), count}, 1);
  Print("pinned_in", TimeByEvents(repeats, [&] { Copy(first.get(), from.get(), count); }));
  Print("device_copy", TimeByEvents(repeats, [&] { Copy(second.get(), first.get(), count); }));
  Print("pinned_out", TimeByEvents(repeats, [&] { Copy(to.get(), second.get(), count); }));
  VerifyEqual({from.get(), count}, {to.get(), count});
}

// `host` has room for four arrays. Nothing is allocated while the clock runs.
void MeasureFma(const char* name, float* host, size_t count, int repeats) {
  FillRandom({host, 3 * count}, 1);
  const Floats device = OnDevice(4 * count);
  float* d = device.get();
  Print(name, Time(repeats, [&] {
          for (size_t i = 0; i < 3; ++i) Copy(d + i * count, host + i * count, count);
          Fma<<<(count + 255) / 256, 256>>>(d, d + count, d + 2 * count, d + 3 * count, count);
          Copy(host + 3 * count, d + 3 * count, count);
          Check(cudaDeviceSynchronize());
        }));
  VerifyFma({host, count}, {host + count, count}, {host + 2 * count, count},
            {host + 3 * count, count});
}

// As an expert would: pinned memory, in 16 MiB chunks over three streams.
void MeasureOverlappedFma(float* host, size_t count, int repeats) {
  constexpr size_t kChunk = size_t{4} << 20;
  FillRandom({host, 4 * count}, 2);
  const Floats device = OnDevice(4 * count);
  cudaStream_t streams[3];
  for (cudaStream_t& stream : streams) Check(cudaStreamCreate(&stream));
  Print("overlapped_fma", Time(repeats, [&] {
          for (size_t at = 0; at < count; at += kChunk) {
            const size_t n = std::min(kChunk, count - at);
            cudaStream_t stream = streams[at / kChunk % 3];
            float* d = device.get() + at;
            for (size_t i = 0; i < 3; ++i) Copy(d + i * count, host + at + i * count, n, stream);
            Fma<<<(n + 255) / 256, 256, 0, stream>>>(d, d + count, d + 2 * count, d + 3 * count, n);
            Copy(host + at + 3 * count, d + 3 * count, n, stream);
          }
          Check(cudaDeviceSynchronize());
        }));
  for (cudaStream_t stream : streams) Check(cudaStreamDestroy(stream));
  VerifyFma({host, count}, {host + count, count}, {host + 2 * count, count},
            {host + 3 * count, count});
}

}  // namespace
}  // namespace gpuferry::bench

int main(int argc, char** argv) {
  namespace bench = gpuferry::bench;
  bench::Require(argc == 4, "usage: cuda_bench copies|fma BYTES_PER_ARRAY REPEATS");
  const size_t count = std::stoull(argv[2]) / sizeof(float);
  const int repeats = std::stoi(argv[3]);
  if (std::string(argv[1]) == "copies") {
    bench::MeasureCopies(count, repeats);
  } else {
    bench::MeasureFma("pageable_fma", std::vector<float>(4 * count).data(), count, repeats);
    const bench::Floats pinned = bench::Pinned(4 * count);
    bench::MeasureFma("pinned_fma", pinned.get(), count, repeats);
    bench::MeasureOverlappedFma(pinned.get(), count, repeats);
  }
}
