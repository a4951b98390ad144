#include <iostream>

#include "absl/strings/str_join.h"

#include "client/cli/commands/commands.h"
#include "client/cli/commands/destination.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

std::string IdOf(const std::string& text) { return text.substr(text.starts_with('@') ? 1 : 0); }

}  // namespace

absl::Status RunUpload(const Shell& shell, const UploadFlags& flags) {
  GF_ASSIGN_OR_RETURN(const HostArray array, ReadArray(flags.path, flags.read));
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  const MemoryKind kind = flags.kind == "host" ? MemoryKind::kHost : MemoryKind::kDevice;
  return Keep(shell, "upload", [&](const CallOptions& options) {
    return client.Upload(array.input(), kind, options);
  });
}

absl::Status RunDownload(const Shell& shell, const DownloadFlags& flags) {
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  GF_ASSIGN_OR_RETURN(const BufferInfo buffer, client.GetBuffer(IdOf(flags.id), shell.call));
  GF_ASSIGN_OR_RETURN(const auto file, Destination::File(shell, flags.output, buffer.spec));
  return Deliver(shell, file, "download", [&](const Output& out, const CallOptions& options) {
    return client.Download(buffer, out, options);
  });
}

absl::Status RunList(const Shell& shell) {
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  GF_ASSIGN_OR_RETURN(const std::vector<BufferInfo> buffers, client.ListBuffers(shell.call));
  for (const Client::Daemon& daemon : client.daemons()) {
    if (!daemon.status.ok())
      Tell(absl::StrCat(daemon.address, " is left out: ", daemon.status.message()));
  }
  Json list = Json::array();
  std::vector<Row> rows = {{"ID", "DTYPE", "SHAPE", "SIZE", "EXPIRES IN", "KIND"}};
  for (const BufferInfo& buffer : buffers) {
    list.push_back(ToJson(buffer));
    rows.push_back({buffer.id, NameOf(buffer.spec.dtype), FormatShape(buffer.spec.shape),
                    FormatBytes(buffer.size_bytes),
                    absl::FormatDuration(absl::Ceil(buffer.expires_in, absl::Seconds(1))),
                    NameOf(buffer.kind)});
  }
  if (shell.json) {
    PrintJson({{"buffers", list}});
  } else if (buffers.empty()) {
    std::cerr << "no buffers\n";
  } else {
    PrintTable(rows, "lllrrl");
  }
  return absl::OkStatus();
}

absl::Status RunFree(const Shell& shell, const std::vector<std::string>& ids) {
  GF_ASSIGN_OR_RETURN(const Client client, shell.Connect());
  Json freed = Json::array();
  std::vector<std::string> missing;
  for (const std::string& id : ids) {
    const absl::Status status = client.FreeBuffer(IdOf(id), shell.call);
    if (status.ok()) {
      freed.push_back(IdOf(id));
    } else if (absl::IsNotFound(status)) {
      missing.emplace_back(status.message());
    } else {
      return status;
    }
  }
  if (shell.json) PrintJson({{"freed", freed}});
  return missing.empty() ? absl::OkStatus() : absl::NotFoundError(absl::StrJoin(missing, "\n"));
}

}  // namespace gpuferry::cli
