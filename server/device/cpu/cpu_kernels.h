#pragma once

#include <functional>
#include <utility>

#include "server/device/device.h"

namespace gpuferry::server {

struct CpuKernel final : Kernel {
  explicit CpuKernel(std::function<void(const KernelArgs&)> function) : run(std::move(function)) {}
  std::function<void(const KernelArgs&)> run;
};

CpuKernel MakeCpuKernel(const FmaKernel& spec);
CpuKernel MakeCpuKernel(const BusyKernel& spec);
CpuKernel MakeCpuKernel(const CopyKernel& spec);
CpuKernel MakeCpuKernel(const ChaseKernel& spec);
CpuKernel MakeCpuKernel(const ExpressionKernel& spec);

}  // namespace gpuferry::server
