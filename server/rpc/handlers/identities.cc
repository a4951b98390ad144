#include "server/rpc/handlers/identities.h"

#include <algorithm>

#include "absl/log/log.h"
#include "absl/time/clock.h"

#include "server/rpc/admission.h"
#include "server/rpc/shm_sessions.h"

namespace gpuferry::server {
namespace {

// For an evicted identity's calls to notice. One that takes longer frees its memory when it ends.
constexpr absl::Duration kEvictionPatience = absl::Seconds(2);

void Evict(const CallInfo& call, Account& account) {
  // First, or a client whose stream ends could resume its session at once.
  call.engine.sessions().DropAllOf(account);
  call.daemon.shm.EndAllOf(account);
  ++account.evictions;
  call.engine.buffers().FreeEvicted(account);
  // A call that is about to end may still publish a buffer.
  const auto is_calling = [&] { return account.calls.used() + account.session_streams.used() > 0; };
  for (const Stopwatch watch; is_calling() && watch.elapsed() < kEvictionPatience;)
    absl::SleepFor(absl::Milliseconds(5));
  call.engine.buffers().FreeEvicted(account);
}

}  // namespace

v1::Identity DescribeIdentity(const Account& account, const Admission& admission) {
  v1::Identity proto;
  proto.set_name(account.name);
  for (const auto& [budget, set] :
       {std::pair(&account.memory, &v1::Holdings::set_memory_bytes),
        std::pair(&account.host_memory, &v1::Holdings::set_host_memory_bytes),
        std::pair(&account.buffers, &v1::Holdings::set_buffers),
        std::pair(&account.calls, &v1::Holdings::set_calls)}) {
    (proto.mutable_usage()->*set)(budget->used());
    if (budget->limit() != Quota::kNone) (proto.mutable_limits()->*set)(budget->limit());
  }
  proto.set_sessions(account.sessions.used());
  proto.set_calls_started(account.calls_started);
  proto.set_gpu_ms(absl::ToDoubleMilliseconds(account.gpu_time()));
  proto.set_admin(admission.IsAdmin(account));
  return proto;
}

absl::Status ServeListIdentities(const CallInfo& call, const v1::ListIdentitiesRequest&,
                                 v1::ListIdentitiesResponse& response) {
  const Admission& admission = call.daemon.admission;
  if (!admission.IsAdmin(call.account)) {
    *response.add_identities() = DescribeIdentity(call.account, admission);
    return absl::OkStatus();
  }
  std::vector<v1::Identity> all;
  for (const auto& account : call.engine.accounts().All())
    all.push_back(DescribeIdentity(*account, admission));
  std::ranges::stable_sort(all, std::greater(),
                           [](const v1::Identity& one) { return one.usage().memory_bytes(); });
  all.resize(std::min(all.size(), Accounts::kMaxKept));
  response.mutable_identities()->Assign(all.begin(), all.end());
  return absl::OkStatus();
}

absl::Status ServeEvictIdentity(const CallInfo& call, const v1::EvictIdentityRequest& request,
                                v1::EvictIdentityResponse& response) {
  if (!call.daemon.admission.IsAdmin(call.account)) {
    return absl::PermissionDeniedError(
        call.account.Title() + " may not evict, since the daemon's --admin does not name it");
  }
  const std::shared_ptr<Account> account = call.engine.accounts().Find(request.name());
  if (!account) {
    return absl::NotFoundError("no identity " + Quote(request.name()) +
                               " holds anything or has called lately; `gpuferry usage` lists them");
  }
  const v1::Identity& before = *response.mutable_identity() =
      DescribeIdentity(*account, call.daemon.admission);
  LOG(WARNING) << "evict identity=" << Quote(account->name, 1024)
               << " admin=" << Quote(call.account.name, 1024)
               << " peer=" << Quote(call.metadata.Peer())
               << " memory_bytes=" << before.usage().memory_bytes()
               << " buffers=" << before.usage().buffers() << " sessions=" << before.sessions()
               << " calls=" << before.usage().calls();
  Evict(call, *account);
  return absl::OkStatus();
}

}  // namespace gpuferry::server
