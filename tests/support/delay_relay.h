#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "tests/support/loopback.h"

namespace gpuferry {

// A relay to `port` on loopback that holds every byte back for `delay` in each direction.
class DelayRelay {
 public:
  DelayRelay(int port, std::chrono::nanoseconds delay);
  ~DelayRelay();

  std::string address() const { return "127.0.0.1:" + std::to_string(listener_.port); }
  // Breaks the open connections, and drops the bytes that they hold back.
  void Cut();

 private:
  const Listener listener_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<UniqueFd>> sockets_;
  std::vector<std::jthread> forwarders_;
  std::jthread acceptor_;
};

}  // namespace gpuferry
