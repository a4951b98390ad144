#include "server/device/cpu/libraries/libraries.h"

#include <variant>

#include "server/device/cpu/libraries/routines.h"

namespace gpuferry::server::on_cpu {

absl::Status Libraries::Run(const RoutineCall& call, Workbench& workbench, Enqueue enqueue) {
  const Work work = {call, workbench, enqueue};
  return std::visit(
      [&](const auto& routine) {
        if constexpr (requires { Queue(routine, work); }) {
          return Queue(routine, work);
        } else {
          return absl::InternalError("no library has this routine");
        }
      },
      call.routine);
}

}  // namespace gpuferry::server::on_cpu
