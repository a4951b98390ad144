#include "server/device/cuda/loops/loop_cache.h"

#include <algorithm>
#include <cstdlib>
#include <iterator>

#include "absl/log/log.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/base/cpus.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"
#include "server/device/cuda/loops/kernel/interpreter.h"
#include "server/device/cuda/loops/nvrtc.h"
#include "server/device/cuda/loops/source.h"

namespace gpuferry::server::loops {
namespace {

constexpr size_t kCapacity = 1024;  // for loops, and for kernels
constexpr size_t kMaxQueued = 64;
constexpr ptrdiff_t kUnloadTogether = 64;  // since it stalls every stream

// In interpreted steps. A small loop gets hot by being launched 16 times.
constexpr int64_t kHot = int64_t{1} << 26;
constexpr int64_t kLaunchHeat = kHot / 16;

// Forgets the least recently used entry to make room.
template <typename Map, typename Key, typename Make>
auto FindOrAdd(Map& map, const Key& key, Make make) {
  if (const auto found = map.find(key); found != map.end()) {
    map.splice(map.end(), map, found);
    return found->second;
  }
  if (map.size() == kCapacity) map.pop_front();
  return map.emplace(key, make()).first->second;
}

bool CanInterpret(const LoweredLoop& loop, const Variant& variant) {
  return !loop.script.empty() &&
         LayoutOf(loop, variant).End() + std::ssize(loop.script) <= kInterpreterWords;
}

}  // namespace

absl::StatusOr<CompileMode> ReadCompileMode() {
  const char* set = std::getenv("GPUFERRY_COMPILE");
  const std::string_view mode = set == nullptr ? "" : set;
  if (mode.empty() || mode == "background") return CompileMode::kBackground;
  if (mode == "never") return CompileMode::kNever;
  if (mode == "first") return CompileMode::kFirst;
  return absl::InvalidArgumentError(
      absl::StrCat("GPUFERRY_COMPILE is ", Quote(mode), "; use background, first or never"));
}

LoopCache::LoopCache(CudaContext& context, int architecture, CompileMode mode)
    : context_(context), architecture_(architecture), mode_(mode) {
  if (mode != CompileMode::kBackground) return;
  compilers_.resize(std::clamp(UsableCpus() / 4, 1, 4));
  for (std::thread& compiler : compilers_) compiler = std::thread(&LoopCache::CompileQueued, this);
}

LoopCache::~LoopCache() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  queue_changed_.notify_all();
  for (std::thread& compiler : compilers_) compiler.join();
}

std::shared_ptr<const LoweredLoop> LoopCache::Lower(const Loop& loop) {
  const std::string key = loop.Key();
  const std::lock_guard lock(mutex_);
  return FindOrAdd(loops_, key, [&] { return std::make_shared<const LoweredLoop>(loop); });
}

absl::StatusOr<std::shared_ptr<CachedKernel>> LoopCache::Get(
    const std::shared_ptr<const LoweredLoop>& loop, const Variant& variant, int64_t points) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<CachedKernel> kernel = FindOrAdd(kernels_, KernelKey(loop.get(), variant), [&] {
    return std::make_shared<CachedKernel>(loop, variant, context_);
  });
  if (kernel->function() != nullptr) return kernel;
  if (mode_ == CompileMode::kFirst || !CanInterpret(*loop, variant)) {
    lock.unlock();
    absl::Status status = CompileOnce(kernel);
    if (status.ok()) return kernel;
    lock.lock();
    kernels_.erase(KernelKey(loop.get(), variant));  // Memory may be short only for now.
    return status;
  }
  if (mode_ == CompileMode::kNever || kernel->queued_) return kernel;
  kernel->heat_ = std::min(kHot, kernel->heat_ + kLaunchHeat + points * std::ssize(loop->script));
  if (kernel->heat_ == kHot && queue_.size() < kMaxQueued) {
    kernel->queued_ = true;
    queue_.push_back(kernel);
    queue_changed_.notify_one();
  }
  return kernel;
}

void LoopCache::CompileQueued() {
  while (true) {
    std::unique_lock lock(mutex_);
    queue_changed_.wait(lock, [&] { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    const std::shared_ptr<CachedKernel> kernel = std::move(queue_.front());
    queue_.pop_front();
    lock.unlock();
    if (const absl::Status status = CompileOnce(kernel); !status.ok() && !stopping_)
      LOG(WARNING) << "a loop stays on the slower interpreter: " << status.message();
  }
}

absl::Status LoopCache::CompileOnce(const std::shared_ptr<CachedKernel>& kernel) {
  std::call_once(kernel->once_, [&] {
    UnloadUnused();
    kernel->status_ = CompileAndLoad(*kernel);
    const std::lock_guard lock(mutex_);
    loaded_.push_back(kernel);
  });
  return kernel->status_;
}

absl::Status LoopCache::CompileAndLoad(CachedKernel& kernel) {
  constexpr char kWhat[] = "loading a kernel";
  GF_ASSIGN_OR_RETURN(kernel.code_, CompileSource(GenerateSource(*kernel.loop_, kernel.variant_),
                                                  architecture_, stopping_));
  cudaLibrary_t library = nullptr;
  GF_RETURN_IF_ERROR(context_.Call(kWhat, [&] {
    return cudaLibraryLoadData(&library, kernel.code_.data(), nullptr, nullptr, 0, nullptr, nullptr,
                               0);
  }));
  kernel.library_.reset(library);
  cudaKernel_t function = nullptr;
  GF_RETURN_IF_ERROR(context_.Call(kWhat, cudaLibraryGetKernel, &function, library, kKernelName));
  // Loading is lazy, and this makes it happen now instead of in the first launch.
  cudaFuncAttributes attributes{};
  GF_RETURN_IF_ERROR(
      context_.Call(kWhat, [&] { return cudaFuncGetAttributes(&attributes, function); }));
  kernel.function_.store(function, std::memory_order_release);
  return absl::OkStatus();
}

// A kernel with no other owner has left the cache, so nobody can launch it again.
void LoopCache::UnloadUnused() {
  std::vector<std::shared_ptr<CachedKernel>> unused;
  {
    const std::lock_guard lock(mutex_);
    const auto rest =
        std::ranges::partition(loaded_, [](const auto& kernel) { return kernel.use_count() > 1; });
    if (std::ssize(rest) < kUnloadTogether) return;
    std::ranges::move(rest, std::back_inserter(unused));
    loaded_.erase(rest.begin(), rest.end());
  }
  context_.Call("work on the GPU", cudaDeviceSynchronize).IgnoreError();
}

}  // namespace gpuferry::server::loops
