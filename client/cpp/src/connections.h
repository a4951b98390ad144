#pragma once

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

 private:
  const std::string address_;
  const bool busy_wait_;
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::mutex mutex_;
  std::vector<int> calls_;
};

}  // namespace gpuferry
