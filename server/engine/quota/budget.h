#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

namespace gpuferry::server {

// A limit on an amount, such as bytes or calls. Thread-safe; must outlive its shares.
class Budget {
 public:
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept
        : budget_(std::exchange(other.budget_, nullptr)), amount_(other.amount_) {}
    Share& operator=(Share other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Share() {
      if (budget_ != nullptr) budget_->used_ -= amount_;
    }

    void ShrinkTo(uint64_t amount) {
      if (budget_ != nullptr && amount < amount_)
        budget_->used_ -= std::exchange(amount_, amount) - amount;
    }

   private:
    friend class Budget;
    Share(Budget* budget, uint64_t amount) : budget_(budget), amount_(amount) {}

    Budget* budget_ = nullptr;
    uint64_t amount_ = 0;
  };

  explicit Budget(uint64_t limit) : limit_(limit) {}

  std::optional<Share> TryTake(uint64_t amount) {
    const uint64_t limit = limit_;
    uint64_t used = used_.load();
    do {
      if (amount > limit - std::min(used, limit)) return std::nullopt;
    } while (!used_.compare_exchange_weak(used, used + amount));
    return Share(this, amount);
  }

  // What is already taken stays, even above the new limit.
  void set_limit(uint64_t limit) { limit_ = limit; }
  uint64_t limit() const { return limit_; }
  uint64_t used() const { return used_.load(); }

 private:
  std::atomic<uint64_t> limit_;
  std::atomic<uint64_t> used_ = 0;
};

}  // namespace gpuferry::server
