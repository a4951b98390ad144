#include "client/cpp/src/ops/operands.h"

#include "gpuferry/wire/conversions.h"

namespace gpuferry {

void Operand::MoveTo(const std::string& id, uint64_t offset_bytes) {
  memory = {};
  buffer_id = id;
  offset = offset_bytes;
}

v1::BufferPosition Operand::position() const {
  v1::BufferPosition proto;
  proto.set_buffer_id(buffer_id);
  proto.set_offset_bytes(offset.value_or(0));
  return proto;
}

v1::BufferView Operand::view() const {
  v1::BufferView proto;
  proto.set_buffer_id(buffer_id);
  proto.set_offset_bytes(offset.value_or(0));
  *proto.mutable_spec() = ToProto(spec);
  return proto;
}

uint64_t Operands::host_bytes() const {
  uint64_t bytes = 0;
  for (const Operand& array : all) bytes += array.memory.size();
  return bytes;
}

Operands Operands::Part(uint64_t first, uint64_t length) const {
  Operands part = *this;
  for (Operand& array : part.all) {
    const size_t size = array.element_size();
    array.spec.shape = {length};
    array.offset = array.offset.value_or(0) + first * size;
    if (!array.in_buffer()) array.memory = array.memory.subspan(first * size, length * size);
  }
  return part;
}

RoutingHints Operands::hints() const {
  RoutingHints found = {
      .once = writes_buffer(), .output = out_memory(), .total_bytes = host_bytes()};
  for (const Operand& array : all) {
    if (array.in_buffer()) found.buffer_ids.push_back(array.buffer_id);
    if (!array.in_buffer() && &array != out()) found.inputs.emplace_back(array.memory);
  }
  return found;
}

}  // namespace gpuferry
