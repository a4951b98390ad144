#include "tests/bench/raw_tcp.h"

#include "tests/bench/harness.h"
#include "tests/support/loopback.h"

namespace gpuferry::bench {
namespace {

constexpr size_t kBlock = size_t{1} << 20;

std::pair<UniqueFd, UniqueFd> ConnectedPair() {
  const Listener listener;
  UniqueFd sender = Dial(listener.port);
  return {std::move(sender), listener.Accept()};
}

void Send(int fd, std::span<const std::byte> rest) {
  while (!rest.empty()) {
    const ssize_t sent = send(fd, rest.data(), std::min(rest.size(), kBlock), 0);
    Require(sent > 0, "send");
    rest = rest.subspan(sent);
  }
}

// Without `keep`, everything lands on one block, which stays in the cache.
void Receive(int fd, std::span<std::byte> to, bool keep) {
  for (size_t done = 0; done < to.size();) {
    const ssize_t size = recv(fd, &to[keep ? done : 0], std::min(to.size() - done, kBlock), 0);
    Require(size > 0, "recv");
    done += size;
  }
}

}  // namespace

void MeasureRawTcp(size_t count, int connections, int repeats) {
  const std::vector<float> from = RandomFloats(count, 1);
  std::vector<float> to(count);
  std::vector<std::pair<UniqueFd, UniqueFd>> pairs(connections);
  std::ranges::generate(pairs, ConnectedPair);
  for (const bool keep : {false, true}) {
    Print(keep ? "kept" : "discarded", Time(repeats, [&] {
            std::vector<std::jthread> threads;
            for (size_t i = 0; i < pairs.size(); ++i) {
              const size_t begin = count * i / pairs.size();
              const size_t size = count * (i + 1) / pairs.size() - begin;
              threads.emplace_back(Send, pairs[i].first.get(),
                                   std::as_bytes(std::span(from).subspan(begin, size)));
              threads.emplace_back(Receive, pairs[i].second.get(),
                                   std::as_writable_bytes(std::span(to).subspan(begin, size)),
                                   keep);
            }
          }));
  }
  VerifyEqual(from, to);
}

}  // namespace gpuferry::bench
