#pragma once

#include <sys/types.h>

#include <string>

#include "gpuferry/base/unique_fd.h"

namespace gpuferry {

// The gpuferryd beside this program, on the CPU. Destroying it kills it.
class DaemonProcess {
 public:
  explicit DaemonProcess(const std::string& listen = "127.0.0.1:0");
  DaemonProcess(const DaemonProcess&) = delete;
  DaemonProcess& operator=(const DaemonProcess&) = delete;
  ~DaemonProcess();

  // Sends the signal and waits for the end.
  void Stop(int signal);
  const std::string& address() const { return address_; }

  pid_t pid() const { return pid_; }

 private:
  pid_t pid_ = 0;
  UniqueFd log_;
  std::string address_;
};

}  // namespace gpuferry
