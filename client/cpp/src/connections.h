#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "grpcpp/channel.h"

#include "gpuferry/transport.h"

namespace gpuferry {

// Separate connections to one daemon: a single one tops out at what one core can copy.
// Thread-safe.
class Connections {
 public:
  using Lease = std::unique_ptr<std::shared_ptr<grpc::Channel>,
                                std::function<void(std::shared_ptr<grpc::Channel>*)>>;

  Connections(const Address& address, int count, bool busy_wait);

  // The first of the least busy, so that calls made one at a time share one connection.
  Lease Take();

  const std::string& address() const { return address_; }
  int count() const { return static_cast<int>(channels_.size()); }
  bool busy_wait() const { return busy_wait_; }

  // What to divide the number of stripes by; see kQueueTrailer. It is forgotten after a while.
  int crowding() const {
    return std::chrono::steady_clock::now() < crowded_until_.load() ? crowding_.load() : 1;
  }
  void SetCrowding(int64_t crowding) {
    crowding_ = static_cast<int>(std::clamp<int64_t>(crowding, 1, count()));
    crowded_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  }

 private:
  const std::string address_;
  const bool busy_wait_;
  std::atomic<int> crowding_ = 1;
  std::atomic<std::chrono::steady_clock::time_point> crowded_until_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::mutex mutex_;
  std::vector<int> calls_;
};

}  // namespace gpuferry
