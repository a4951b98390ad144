#include "tests/support/delay_relay.h"

#include <netinet/tcp.h>

#include <condition_variable>
#include <deque>

namespace gpuferry {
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

DelayRelay::DelayRelay(int port, std::chrono::nanoseconds delay) {
  acceptor_ = std::jthread([this, port, delay] {
    for (UniqueFd accepted; (accepted = listener_.Accept()).valid();) {
      const auto client = std::make_shared<UniqueFd>(std::move(accepted));
      const auto daemon = std::make_shared<UniqueFd>(Dial(port));
      const std::lock_guard lock(mutex_);
      sockets_.insert(sockets_.end(), {client, daemon});
      forwarders_.emplace_back(Forward, client, daemon, delay);
      forwarders_.emplace_back(Forward, daemon, client, delay);
    }
  });
}

DelayRelay::~DelayRelay() {
  shutdown(listener_.fd.get(), SHUT_RDWR);
  acceptor_.join();
  Cut();
}

void DelayRelay::Cut() {
  const std::lock_guard lock(mutex_);
  for (const std::weak_ptr<UniqueFd>& socket : sockets_) {
    if (const Socket open = socket.lock()) shutdown(open->get(), SHUT_RDWR);
  }
}

}  // namespace gpuferry
