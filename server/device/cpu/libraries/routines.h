#pragma once

#include "server/device/cpu/libraries/libraries.h"
#include "server/device/libraries/operands.h"

namespace gpuferry::server::on_cpu {

// One routine, while its tasks are being queued.
struct Work {
  Dtype dtype() const { return call.inputs[0].dtype; }
  absl::StatusOr<Address> Scratch(uint64_t size) const {
    GF_ASSIGN_OR_RETURN(std::byte* const bytes, workbench.Scratch(size));
    return Address{bytes};
  }

  const RoutineCall& call;
  Workbench& workbench;
  Libraries::Enqueue enqueue;
};

absl::Status Queue(const MatrixProduct&, const Work& work);
absl::Status Queue(const FourierTransform& transform, const Work& work);
absl::Status Queue(const CholeskyFactor&, const Work& work);
absl::Status Queue(const LuFactor&, const Work& work);
absl::Status Queue(const QrFactor&, const Work& work);
absl::Status Queue(const HermitianEigen&, const Work& work);
absl::Status Queue(const GeneralEigen&, const Work& work);
absl::Status Queue(const SingularValues&, const Work& work);

}  // namespace gpuferry::server::on_cpu
