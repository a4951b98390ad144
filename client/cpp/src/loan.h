#pragma once

#include <condition_variable>
#include <cstddef>
#include <mutex>
#include <span>

#include "grpcpp/support/slice.h"

namespace gpuferry {

// Lets gRPC send the caller's memory without a copy. gRPC can hold a slice for a moment after its
// call has ended, so the destructor waits for all of them: declare the loan before the call.
class Loan {
 public:
  ~Loan() {
    std::unique_lock lock(mutex_);
    returned_.wait(lock, [this] { return slices_ == 0; });
  }

  grpc::Slice Lend(std::span<const std::byte> bytes) {
    const std::lock_guard lock(mutex_);
    ++slices_;
    return {const_cast<std::byte*>(bytes.data()), bytes.size(), Return, this};
  }

 private:
  static void Return(void* self) {
    auto& loan = *static_cast<Loan*>(self);
    const std::lock_guard lock(loan.mutex_);
    if (--loan.slices_ == 0) loan.returned_.notify_one();
  }

  std::mutex mutex_;
  std::condition_variable returned_;
  int slices_ = 0;
};

}  // namespace gpuferry
