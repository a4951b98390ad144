#include "client/cli/io/files.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <random>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

#include "gpuferry/array.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

// Input that is no regular file is held in memory.
constexpr uint64_t kMaxPipeBytes = 2 * kGiB;

absl::Status Failed(const char* action) { return absl::ErrnoToStatus(errno, action); }

absl::StatusOr<Mapping> ReadPipe(int fd) {
  std::vector<std::byte> content;
  std::vector<std::byte> block(kMiB);
  while (const ssize_t size = read(fd, block.data(), block.size())) {
    if (size < 0) return Failed("cannot read it");
    if (content.size() + size > kMaxPipeBytes) {
      return absl::OutOfRangeError(
          absl::StrCat("a pipe can bring at most ", FormatBytes(kMaxPipeBytes), "; use a file"));
    }
    content.insert(content.end(), block.begin(), block.begin() + size);
  }
  GF_ASSIGN_OR_RETURN(Mapping mapping, Mapping::Anonymous(content.size()));
  std::ranges::copy(content, mapping.bytes().begin());
  return mapping;
}

// Renaming over such a name would replace the file that the shell has opened.
std::optional<int> DescriptorNamed(const std::string& name) {
  if (name == "-" || name == "/dev/stdout") return STDOUT_FILENO;
  if (name == "/dev/stderr") return STDERR_FILENO;
  for (const std::string folder : {"/dev/fd/", "/proc/self/fd/"}) {
    if (int fd = 0; name.starts_with(folder) && absl::SimpleAtoi(name.substr(folder.size()), &fd))
      return fd;
  }
  return std::nullopt;
}

std::string TemporaryNameBeside(const std::filesystem::path& target) {
  std::random_device random;
  return target.parent_path() /
         absl::StrCat(".gpuferry-", absl::Hex(random()), absl::Hex(random()));
}

}  // namespace

absl::StatusOr<Mapping> ReadFile(const std::string& path) {
  if (path == "-") return ReadPipe(STDIN_FILENO);
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat file{};
  if (!fd.valid() || fstat(fd.get(), &file) != 0) return Failed("cannot open it");
  if (!S_ISREG(file.st_mode) || file.st_size == 0) return ReadPipe(fd.get());
  return Mapping::Create(file.st_size, PROT_READ, MAP_PRIVATE, fd.get());
}

absl::StatusOr<std::unique_ptr<OutputFile>> OutputFile::Create(const std::string& path,
                                                               uint64_t size) {
  auto file = std::make_unique<OutputFile>();
  file->name_ = path;
  GF_RETURN_IF_ERROR(Annotate(file->Open(size), Quote(path, PATH_MAX)));
  return file;
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

absl::Status OutputFile::Open(uint64_t size) {
  struct stat old{};
  const bool exists = stat(name_.c_str(), &old) == 0;
  if (const std::optional<int> fd = DescriptorNamed(name_);
      fd || (exists && !S_ISREG(old.st_mode))) {
    fd_ = UniqueFd(fd ? dup(*fd) : open(name_.c_str(), O_WRONLY | O_CLOEXEC));
    if (!fd_.valid()) return Failed("cannot write it");
    GF_ASSIGN_OR_RETURN(mapping_, Mapping::Anonymous(size));
    return absl::OkStatus();
  }
  if (exists ? access(name_.c_str(), W_OK) != 0 : errno != ENOENT) return Failed("cannot write it");
  std::error_code error;
  target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(name_, error), error);
  if (error || !target_.has_filename()) return absl::InvalidArgumentError("it is no file name");

  GF_RETURN_IF_ERROR(OpenTemporary());
  if (exists) fchmod(fd_.get(), old.st_mode & 0777);
  if (const int code = size == 0 ? 0 : posix_fallocate(fd_.get(), 0, static_cast<off_t>(size))) {
    return absl::ErrnoToStatus(code, absl::StrCat("cannot reserve ", FormatBytes(size)));
  }
  GF_ASSIGN_OR_RETURN(mapping_,
                      Mapping::Create(size, PROT_READ | PROT_WRITE, MAP_SHARED, fd_.get()));
  return absl::OkStatus();
}

absl::Status OutputFile::OpenTemporary() {
  // A nameless file leaves nothing behind even after SIGKILL, but not every file system has them.
  if (access("/proc/self/fd", F_OK) == 0) {
    fd_ = UniqueFd(open(target_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0666));
    if (fd_.valid()) return absl::OkStatus();
  }
  const std::string name = TemporaryNameBeside(target_);
  fd_ = UniqueFd(open(name.c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, 0666));
  if (!fd_.valid()) return Failed("cannot create it");
  temporary_ = name;
  return absl::OkStatus();
}

absl::Status OutputFile::Commit() { return Annotate(Publish(), Quote(name_, PATH_MAX)); }

absl::Status OutputFile::Publish() {
  if (target_.empty()) {
    for (std::span<const std::byte> rest = bytes(); !rest.empty();) {
      const ssize_t written = write(fd_.get(), rest.data(), rest.size());
      if (written < 0) return Failed("cannot write it");
      rest = rest.subspan(written);
    }
    return absl::OkStatus();
  }
  if (fsync(fd_.get()) != 0) return Failed("cannot write it");
  if (temporary_.empty()) {
    const std::string name = TemporaryNameBeside(target_);
    const std::string self = absl::StrCat("/proc/self/fd/", fd_.get());
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) {
      return Failed("cannot create it");
    }
    temporary_ = name;
  }
  if (rename(temporary_.c_str(), target_.c_str()) != 0) return Failed("cannot replace it");
  temporary_.clear();
  return absl::OkStatus();
}

absl::Status CheckSideFile(const std::string& path) {
  if (path == "-") return absl::InvalidArgumentError("standard output is taken; name a file");
  // Opening and closing a FIFO would end its reader's input.
  if (std::error_code error; path.empty() || std::filesystem::is_fifo(path, error))
    return absl::OkStatus();
  return OutputFile::Create(path, 0).status();
}

absl::Status WriteFile(const std::string& path, std::string_view content) {
  GF_ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path, content.size()));
  std::ranges::copy(std::as_bytes(std::span(content)), file->bytes().begin());
  return file->Commit();
}

}  // namespace gpuferry::cli
