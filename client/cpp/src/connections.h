#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "grpcpp/channel.h"

#include "client/cpp/src/credentials.h"
#include "client/cpp/src/endpoint.h"

namespace gpuferry {

// Separate connections to one daemon: a single one tops out at what one core can copy.
// Thread-safe.
class Connections {
 public:
  using Lease = std::shared_ptr<grpc::Channel>;

  Connections(Endpoint endpoint, std::shared_ptr<Credentials> credentials, int count,
              bool busy_wait);

  // The first of the least busy, so that calls made one at a time share one connection. It counts
  // as busy until the lease ends, which must be before this does.
  Lease Take();

  const Endpoint& endpoint() const { return endpoint_; }
  Credentials& credentials() const { return *credentials_; }
  int count() const { return static_cast<int>(slots_.size()); }
  bool busy_wait() const { return busy_wait_; }
  // Grows when Take finds a connection down, after which another daemon may answer.
  uint64_t breaks() const { return breaks_; }
  // Whether the last call that ended was given up on.
  bool silent() const { return silent_; }
  void SetSilent(bool silent) { silent_ = silent; }

  // What to divide the number of stripes by; see kQueueTrailer. It is forgotten after a while.
  int crowding() const {
    return std::chrono::steady_clock::now() < crowded_until_.load() ? crowding_.load() : 1;
  }
  void SetCrowding(int64_t crowding) {
    crowding_ = static_cast<int>(std::clamp<int64_t>(crowding, 1, count()));
    crowded_until_ = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  }

 private:
  struct Slot {
    std::shared_ptr<grpc::Channel> channel;
    std::shared_ptr<grpc::ChannelCredentials> credentials;
    int calls = 0;
  };

  std::shared_ptr<grpc::Channel> Open(
      const std::shared_ptr<grpc::ChannelCredentials>& credentials) const;

  const Endpoint endpoint_;
  const std::shared_ptr<Credentials> credentials_;
  const bool busy_wait_;
  std::atomic<bool> silent_ = false;
  std::atomic<uint64_t> breaks_ = 0;
  std::atomic<int> crowding_ = 1;
  std::atomic<std::chrono::steady_clock::time_point> crowded_until_;
  std::mutex mutex_;
  std::vector<Slot> slots_;
};

}  // namespace gpuferry
