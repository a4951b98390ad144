#pragma once

#include "server/expr/graph/graph.h"

namespace gpuferry::server {

// Computes nothing. Every element that it is asked for has the bits of the integer 1.
class NullRuntime final : public Runtime {
 public:
  absl::StatusOr<std::vector<std::byte>> Read(const Tensor& tensor) override {
    ++reads;
    if (tensor.size() > 65536) return absl::ResourceExhaustedError("that is too much to read");
    const size_t width = SizeOf(tensor.dtype());
    std::vector<std::byte> bytes(tensor.size() * width);
    for (size_t at = 0; at < bytes.size(); at += width) bytes[at] = std::byte{1};
    return bytes;
  }

  absl::StatusOr<Tensor> Write(const TensorSpec& spec, std::span<const std::byte>) override {
    return graph.Stored(spec);
  }

  // Lets go of inputs as the engine does, so that chains of nodes stay short.
  absl::Status Pace(bool) override {
    for (const std::weak_ptr<Node>& pending : graph.pending) {
      if (const std::shared_ptr<Node> node = pending.lock()) node->inputs.clear();
    }
    graph.pending.clear();
    return ++paces > patience ? absl::CancelledError("the caller has gone") : absl::OkStatus();
  }

  Graph graph{*this};
  size_t reads = 0;
  size_t paces = 0;
  size_t patience = SIZE_MAX;
};

}  // namespace gpuferry::server
