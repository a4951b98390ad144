#include "tests/bench/delay_relay.h"

#include <netinet/tcp.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "tests/bench/loopback.h"

namespace gpuferry::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Socket = std::shared_ptr<UniqueFd>;

// One direction of one connection.
void Forward(const Socket& from, const Socket& to, std::chrono::nanoseconds delay) {
  const int on = 1;
  setsockopt(to->get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<std::pair<Clock::time_point, std::string>> line;  // Empty text ends it.
  const std::jthread sender([&] {
    while (true) {
      std::unique_lock lock(mutex);
      arrived.wait(lock, [&] { return !line.empty(); });
      const auto [due, bytes] = std::move(line.front());
      line.pop_front();
      lock.unlock();
      if (bytes.empty()) break;
      std::this_thread::sleep_until(due);
      send(to->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    }
    shutdown(to->get(), SHUT_WR);
  });
  std::string block(size_t{1} << 20, 0);
  for (ssize_t size = 1; size > 0;) {
    size = std::max<ssize_t>(recv(from->get(), block.data(), block.size(), 0), 0);
    std::string bytes = block.substr(0, size);
    const std::lock_guard lock(mutex);
    line.emplace_back(Clock::now() + delay, std::move(bytes));
    arrived.notify_one();
  }
}

}  // namespace

std::string StartDelayRelay(int port, std::chrono::nanoseconds delay) {
  Listener listener;
  std::string address = "127.0.0.1:" + std::to_string(listener.port);
  std::thread([=, listener = std::move(listener)] {
    while (true) {
      const auto client = std::make_shared<UniqueFd>(listener.Accept());
      const auto daemon = std::make_shared<UniqueFd>(Dial(port));
      std::thread(Forward, client, daemon, delay).detach();
      std::thread(Forward, daemon, client, delay).detach();
    }
  }).detach();
  return address;
}

}  // namespace gpuferry::bench
