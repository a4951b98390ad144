// Abseil comes built without ThreadSanitizer, which therefore cannot see its locks. In that build
// these stand in for them: slow, but with the same ordering and no more.

#include <chrono>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"

namespace absl {
ABSL_NAMESPACE_BEGIN
namespace {

using synchronization_internal::KernelTimeout;

void Nap() { std::this_thread::sleep_for(std::chrono::microseconds(50)); }

bool Expired(KernelTimeout timeout) {
  return timeout.has_timeout() && timeout.ToChronoDuration().count() <= 0;
}

}  // namespace

void Mutex::lock() {
  while (mu_.exchange(1, std::memory_order_acquire) != 0) std::this_thread::yield();
}

void Mutex::unlock() { mu_.store(0, std::memory_order_release); }

bool Mutex::AwaitCommon(const Condition& cond, KernelTimeout t) {
  while (!cond.Eval()) {
    if (Expired(t)) return false;
    unlock();
    Nap();
    lock();
  }
  return true;
}

bool Mutex::LockWhenCommon(const Condition& cond, KernelTimeout t, bool) {
  lock();
  return AwaitCommon(cond, t);
}

bool CondVar::WaitCommon(Mutex* mutex, KernelTimeout t) {
  const intptr_t signals = cv_.load(std::memory_order_relaxed);
  mutex->unlock();
  while (cv_.load(std::memory_order_relaxed) == signals && !Expired(t)) Nap();
  mutex->lock();
  return cv_.load(std::memory_order_relaxed) == signals;
}

void CondVar::Signal() { cv_.fetch_add(1, std::memory_order_relaxed); }

void CondVar::SignalAll() { Signal(); }

void Notification::Notify() { notified_yet_.store(true, std::memory_order_release); }

void Notification::WaitForNotification() const {
  while (!HasBeenNotified()) Nap();
}

ABSL_NAMESPACE_END
}  // namespace absl
