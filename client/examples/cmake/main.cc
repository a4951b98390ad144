// Computes a * b + c with an installed gpuferry, on a small array and on a large one.

#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "gpuferry/client.h"

absl::Status Run(gpuferry::Transport transport) {
  const auto client = gpuferry::Client::Connect({.transport = transport});
  if (!client.ok()) return client.status();

  for (const size_t size : {3, 4'000'000}) {
    std::vector<float> a(size), b(size, 2), c(size, 1), out(size);
    std::iota(a.begin(), a.end(), 0);

    // An operand that is used often can stay on the GPU. The others travel with the call.
    const absl::StatusOr<gpuferry::Buffer> resident = client->Upload(a);
    if (!resident.ok()) return resident.status();
    gpuferry::Report report;
    const absl::Status status = client->FusedMultiplyAdd(*resident, b, c, out, {.report = &report});
    if (!status.ok()) return status;

    std::cout << size << " values over " << report.transport << " add up to "
              << static_cast<int64_t>(std::accumulate(out.begin(), out.end(), 0.0)) << '\n';
  }
  return absl::OkStatus();
}

int main(int argc, char** argv) {
  const bool grpc_only = argc > 1 && std::string(argv[1]) == "--grpc";
  const absl::Status status =
      Run(grpc_only ? gpuferry::Transport::kGrpc : gpuferry::Transport::kAuto);
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
