#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"

#include "client/cli/commands/commands.h"
#include "client/cli/report/output.h"
#include "gpuferry/base/status_macros.h"
#include "gpuferry/base/text.h"

namespace gpuferry::cli {
namespace {

struct Holder {
  std::string server;
  v1::Identity identity;
};

using Ask = std::function<absl::StatusOr<std::vector<v1::Identity>>(const Client&)>;

// Goes on past a daemon that fails. NOT_FOUND counts only if no daemon had anything.
absl::Status AskEach(const Shell& shell, const Ask& ask, std::vector<Holder>& holders) {
  GF_ASSIGN_OR_RETURN(const Client all, shell.Connect());
  absl::Status failure, missing;
  for (const absl::StatusOr<Client>& client : all.Each(shell.call)) {
    failure.Update(client.status());
    if (!client.ok()) continue;
    auto identities = ask(*client);
    if (absl::IsUnimplemented(identities.status()))
      identities = absl::UnimplementedError("the daemon is too old to list or evict identities");
    (absl::IsNotFound(identities.status()) ? missing : failure)
        .Update(Annotate(identities.status(), client->address()));
    if (!identities.ok()) continue;
    for (v1::Identity& one : *identities) holders.push_back({client->address(), std::move(one)});
  }
  if (holders.empty()) failure.Update(missing);
  return failure;
}

// Quoted only if it has to be, so that it can be given to `evict` as it stands.
std::string Shown(const std::string& name) {
  if (name.empty()) return "(anonymous)";
  const std::string quoted = Quote(name, 1024);
  return quoted.size() == name.size() + 2 && name.find(' ') == std::string::npos ? name : quoted;
}

Row ToRow(const Holder& holder) {
  const v1::Identity& identity = holder.identity;
  const v1::Holdings& used = identity.usage();
  const v1::Holdings& most = identity.limits();
  const auto of = [](bool limited, const std::string& limit) {
    return limited ? " of " + limit : "";
  };
  return {holder.server,
          Shown(identity.name()) + (identity.admin() ? " (admin)" : ""),
          FormatBytes(used.memory_bytes()) +
              of(most.has_memory_bytes(), FormatBytes(most.memory_bytes())),
          FormatBytes(used.host_memory_bytes()) +
              of(most.has_host_memory_bytes(), FormatBytes(most.host_memory_bytes())),
          absl::StrCat(used.buffers(), of(most.has_buffers(), absl::StrCat(most.buffers()))),
          absl::StrCat(identity.sessions()),
          absl::StrCat(used.calls(), of(most.has_calls(), absl::StrCat(most.calls()))),
          absl::StrCat(identity.calls_started()),
          FormatMs(identity.gpu_ms())};
}

void Print(const Shell& shell, const char* key, const std::vector<Holder>& holders) {
  Json list = Json::array();
  std::vector<Row> rows = {{"SERVER", "IDENTITY", "MEMORY", "HOST MEMORY", "BUFFERS", "SESSIONS",
                            "OPEN CALLS", "CALLS", "GPU TIME"}};
  for (const Holder& holder : holders) {
    list.push_back({{"server", holder.server}});
    list.back().update(ToJson(holder.identity));
    rows.push_back(ToRow(holder));
  }
  shell.json ? PrintJson({{key, list}}) : PrintTable(rows, "llrrrrrrr");
}

}  // namespace

absl::Status RunUsage(const Shell& shell) {
  const auto list = [&](const Client& client) -> absl::StatusOr<std::vector<v1::Identity>> {
    GF_ASSIGN_OR_RETURN(const auto response, client.ListIdentities(shell.call));
    return std::vector(response.identities().begin(), response.identities().end());
  };
  std::vector<Holder> holders;
  absl::Status status = AskEach(shell, list, holders);
  if (!holders.empty()) Print(shell, "identities", holders);
  return status;
}

absl::Status RunEvict(const Shell& shell, const std::string& name) {
  const auto evict = [&](const Client& client) -> absl::StatusOr<std::vector<v1::Identity>> {
    GF_ASSIGN_OR_RETURN(const auto response, client.EvictIdentity(name, shell.call));
    return std::vector{response.identity()};
  };
  std::vector<Holder> holders;
  absl::Status status = AskEach(shell, evict, holders);
  if (holders.empty()) return status;
  if (!shell.json) std::cout << "Evicted. It held:\n";
  Print(shell, "evicted", holders);
  return status;
}

}  // namespace gpuferry::cli
