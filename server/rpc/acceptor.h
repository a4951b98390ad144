#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <vector>

#include "server/engine/quota/budget.h"
#include "server/rpc/listen.h"
#include "server/rpc/lobby.h"

namespace gpuferry::server {

// How long a new connection has to introduce itself.
inline constexpr absl::Duration kHandshakeTimeout = absl::Seconds(20);

// A new connection that has sent something.
struct Arrival {
  UniqueFd fd;
  size_t listener = 0;  // an index
  int listening = -1;   // the socket that accepted it
  char first_byte = 0;  // still unread
  Budget::Share place;  // among those that its listener has yet to hand over
};

// Accepts connections, and hands each over once its first byte tells which carrier it is for.
class Acceptor {
 public:
  // `hand_over` must not block. Close the lobby before destroying this.
  Acceptor(std::vector<Listener> listeners, int max_connections, Lobby& lobby,
           std::function<void(Arrival)> hand_over);

 private:
  void AwaitClients(int listening, size_t listener);
  void Accept(int listening, size_t listener);

  const std::vector<Listener> listeners_;
  std::deque<Budget> places_;  // for each listener
  Lobby& lobby_;
  const std::function<void(Arrival)> hand_over_;
};

}  // namespace gpuferry::server
