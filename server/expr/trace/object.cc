#include "server/expr/trace/object.h"

#include <array>

namespace gpuferry::server {
namespace {

Tensor PartOf(const std::shared_ptr<Node>& node, Op part) {
  return node->graph->Map(part, PartType(node->dtype), std::array{WholeOf(node)});
}

}  // namespace

std::shared_ptr<Node> Array::Elements() const { return part ? PartOf(*cell, *part).node : *cell; }

void Array::Replace(std::shared_ptr<Node> elements) const {
  if (part) {
    std::array parts = {WholeOf(elements),
                        PartOf(*cell, part == Op::kReal ? Op::kImag : Op::kReal)};
    parts[0].layout = parts[1].layout;
    if (part == Op::kImag) std::swap(parts[0], parts[1]);
    elements = elements->graph->Map(Op::kMakeComplex, (*cell)->dtype, parts).node;
  }
  *cell = std::move(elements);
}

}  // namespace gpuferry::server
