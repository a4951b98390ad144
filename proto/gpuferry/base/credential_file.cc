#include "gpuferry/base/credential_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/strings/ascii.h"

#include "gpuferry/array.h"
#include "gpuferry/base/text.h"
#include "gpuferry/base/unique_fd.h"

namespace gpuferry {

absl::StatusOr<std::string> ReadCredentialFile(const std::string& path) {
  // One code for all: NOT_FOUND would read as a missing buffer.
  const auto refuse = [&](const std::string& why) {
    return absl::InvalidArgumentError("cannot read " + Quote(path, 200) + ": " + why);
  };
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat file{};
  if (!fd.valid() || fstat(fd.get(), &file) != 0) {
    if (errno == ENOENT && CheckToken(path).ok() && path[0] != '/' &&
        path.find('.') == std::string::npos) {
      return absl::InvalidArgumentError(
          "a credential's file does not exist; its name is not shown, as it may be a token");
    }
    return refuse(std::generic_category().message(errno));
  }
  if (!S_ISREG(file.st_mode))
    return refuse("it is reread as it changes, so it must be a regular file");

  std::string text;
  for (char block[4096]; const ssize_t size = read(fd.get(), block, sizeof(block));) {
    if (size < 0) return refuse(std::generic_category().message(errno));
    text.append(block, size);
    if (text.size() > kMiB) return refuse("it has over 1 MiB");
  }
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    return refuse("it is UTF-16; save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  return text;
}

absl::Status CheckToken(std::string_view token) {
  if (token.size() >= 16 && token.size() <= 4096 &&
      std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(
      "a token has 16 to 4096 visible ASCII characters and no spaces; `openssl rand -hex 32` makes "
      "one");
}

}  // namespace gpuferry
