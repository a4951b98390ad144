#include "tests/support/daemon_process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "absl/log/check.h"

namespace gpuferry {

DaemonProcess::DaemonProcess(const std::string& listen) {
  int ends[2];
  PCHECK(pipe2(ends, O_CLOEXEC) == 0);
  log_ = UniqueFd(ends[0]);
  {
    const UniqueFd writing(ends[1]);
    const auto path = std::filesystem::read_symlink("/proc/self/exe").replace_filename("gpuferryd");
    const char* words[] = {path.c_str(), "--backend=cpu", "--pinned-pool=16MiB",
                           "--listen",   listen.c_str(),  nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, writing.get(), STDERR_FILENO);
    // If a test crashed, ctest would wait for whoever still held its output.
    posix_spawn_file_actions_adddup2(&actions, writing.get(), STDOUT_FILENO);
    CHECK_EQ(posix_spawn(&pid_, words[0], &actions, nullptr, const_cast<char**>(words), environ),
             0);
    posix_spawn_file_actions_destroy(&actions);
  }
  std::string text;
  const auto next = [&] {
    char c = 0;
    CHECK_EQ(read(log_.get(), &c, 1), 1) << text;
    return c;
  };
  while (!text.ends_with("listening on ")) text += next();
  for (char c = next(); c != '\n'; c = next()) address_ += c;
}

DaemonProcess::~DaemonProcess() { Stop(SIGKILL); }

void DaemonProcess::Stop(int signal) {
  if (pid_ == 0) return;
  kill(pid_, signal);
  waitpid(std::exchange(pid_, 0), nullptr, 0);
}

}  // namespace gpuferry
