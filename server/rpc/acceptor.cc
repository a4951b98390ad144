#include "server/rpc/acceptor.h"

#include <sys/socket.h>

#include "absl/log/log.h"
#include "absl/time/clock.h"

namespace gpuferry::server {

Acceptor::Acceptor(std::vector<Listener> listeners, int max_connections, Lobby& lobby,
                   std::function<void(Arrival)> hand_over)
    : listeners_(std::move(listeners)), lobby_(lobby), hand_over_(std::move(hand_over)) {
  for (size_t i = 0; i < listeners_.size(); ++i) places_.emplace_back(max_connections);
  for (size_t i = 0; i < listeners_.size(); ++i) {
    for (const UniqueFd& listening : listeners_[i].sockets()) AwaitClients(listening.get(), i);
  }
}

void Acceptor::AwaitClients(int listening, size_t listener) {
  lobby_.Seat(listening, absl::InfiniteDuration(), [=, this] {
    Accept(listening, listener);
    AwaitClients(listening, listener);
  });
}

void Acceptor::Accept(int listening, size_t listener) {
  UniqueFd fd(accept4(listening, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!fd.valid()) {
    if (errno == EAGAIN || errno == ECONNABORTED) return;
    PLOG_EVERY_N_SEC(WARNING, 10) << "cannot accept a connection";
    absl::SleepFor(absl::Milliseconds(10));  // It stays ready until there is a descriptor.
    return;
  }
  std::optional<Budget::Share> place = places_[listener].TryTake(1);
  if (!place) return;
  const int number = fd.get();
  lobby_.Seat(number, kHandshakeTimeout,
              [this, arrival = Arrival{std::move(fd), listener, listening, 0,
                                       *std::move(place)}]() mutable {
                if (recv(arrival.fd.get(), &arrival.first_byte, 1, MSG_PEEK) == 1)
                  hand_over_(std::move(arrival));
              });
}

}  // namespace gpuferry::server
