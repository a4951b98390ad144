#include "client/cpp/src/packing.h"

#include <algorithm>
#include <deque>

namespace gpuferry {

bool CanPack(const Session::Local& local, const Formula& formula) {
  const auto ordinary = [&](const auto& array) {
    return !array.in_daemon && !local.link->Find(array.bytes);
  };
  return formula.out != nullptr && ordinary(*formula.out) &&
         std::ranges::all_of(formula.arrays,
                             [&](const auto& array) { return ordinary(*array.input); });
}

absl::Status RunPacked(Session& session, Session::Local& local, Operation& operation,
                       std::span<const Formula* const> formulas) {
  uint64_t count = 0;
  for (const Formula* formula : formulas) count += formula->count();
  return local.ring.WithSlot(operation, [&](SharedRegion& slot) {
    Formula packed = *formulas[0];
    packed.shape = {count};
    std::span<std::byte> room = slot.mapping.bytes();
    const auto reserve = [&](Dtype dtype) {
      const std::span bytes = room.first(count * SizeOf(dtype));
      room = room.subspan((bytes.size() + 255) / 256 * 256);
      return Output({dtype, {count}}, bytes);
    };
    const Stopwatch filling;
    std::deque<Input> inputs;
    for (size_t i = 0; i < packed.arrays.size(); ++i) {
      const Output array = reserve(packed.arrays[i].input->spec.dtype);
      auto next = array.bytes.begin();
      for (const Formula* formula : formulas)
        next = std::copy_n(formula->arrays[i].input->bytes.begin(),
                           formula->arrays[i].input->bytes.size(), next);
      packed.arrays[i].input = &inputs.emplace_back(array.spec, array.bytes);
    }
    const Output out = reserve(packed.out->spec.dtype);
    packed.out = &out;
    operation.AddStaging(filling.elapsed());
    GF_RETURN_IF_ERROR(RunFormula(session, operation, packed).status());

    const Stopwatch emptying;
    ByteReader results(out.bytes);
    for (const Formula* formula : formulas) results.Read(formula->out->bytes);
    operation.AddStaging(emptying.elapsed());
    operation.SetTransport("ring");
    return operation.Finish(absl::OkStatus());
  });
}

}  // namespace gpuferry
