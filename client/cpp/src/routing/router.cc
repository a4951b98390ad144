#include "client/cpp/src/routing/router.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/text.h"

namespace gpuferry {
namespace {

using Member = Membership::Member;

// New work goes to the members with the highest of these.
int Fitness(const Member& member) {
  return !member.daemon ? 0 : !member.up() ? 1 : !member.listed ? 2 : 3;
}

std::vector<const Member*> Fittest(const std::vector<Member>& members) {
  const int best = Fitness(*std::ranges::max_element(members, {}, Fitness));
  std::vector<const Member*> fittest;
  for (const Member& member : members) {
    if (Fitness(member) == best) fittest.push_back(&member);
  }
  return fittest;
}

bool Shares(const Member& member, const RoutingHints& hints) {
  const auto shm = member.daemon ? member.daemon->shm() : nullptr;
  if (!shm) return false;
  const auto shared = [&](const auto& bytes) { return shm->Find(bytes).has_value(); };
  return (shared(hints.output) || (member.up() && std::ranges::any_of(hints.inputs, shared))) &&
         shm->IsOpen();
}

// Two addresses may lead to one daemon, so one that is up comes first.
const Member* FindOwner(const std::vector<Member>& members, const std::string& id) {
  const Member* owner = nullptr;
  for (const Member& member : members) {
    if (!member.daemon || (owner != nullptr && owner->up())) continue;
    if (member.daemon->Issued(id)) owner = &member;
  }
  return owner;
}

}  // namespace

bool RoutingHints::InPlace() const {
  return std::ranges::any_of(inputs, [&](std::span<const std::byte> input) {
    return !input.empty() && (input.data() == output.data() || OverlapInPart(input, output));
  });
}

absl::Status Router::Repeat(
    const RoutingHints& hints, const CallOptions& options,
    absl::FunctionRef<absl::Status(DaemonConnection&, CallContext&)> attempt) {
  const absl::Duration retry_time = membership_->options().retry_time;
  std::map<const DaemonConnection*, Stopwatch> failing;
  // Sleeps before the next try, unless there is no time for one.
  const auto pause = [&](const DaemonConnection* daemon) {
    const absl::Duration elapsed = failing[daemon].elapsed();
    const absl::Duration time =
        std::clamp(elapsed / 4, absl::Milliseconds(1), absl::Milliseconds(100));
    if (elapsed + time > retry_time || absl::Now() + time >= options.deadline) return false;
    absl::SleepFor(time);
    return true;
  };
  // A daemon that failed is asked first: if it is frozen, a new connection would take 20 s to fail.
  const auto answers = [&](DaemonConnection& daemon) {
    if (!failing.contains(&daemon)) return absl::OkStatus();
    const absl::Duration time = std::max(retry_time - failing[&daemon].elapsed(), absl::Seconds(1));
    const absl::Status status =
        daemon.Greet({std::min(options.deadline, absl::Now() + time), options.stop}).status();
    return CheckLimits(options).ok() ? status : absl::OkStatus();
  };
  while (true) {
    GF_ASSIGN_OR_RETURN(const Member member, Choose(hints, options));
    const std::shared_ptr<ShmSession> shm = member.daemon->shm();
    CallContext context(options, hints.total_bytes);
    absl::Status status = answers(*member.daemon);
    if (!absl::IsUnavailable(status)) status = member.daemon->CheckKeepsTtl(options);
    if (status.ok()) status = context.Run([&] { return attempt(*member.daemon, context); });
    if (status.ok() && !member.up()) membership_->Note(*member.daemon, status);
    if (!absl::IsUnavailable(status)) return status;
    membership_->Note(*member.daemon, status);

    const bool shared_output = shm && !hints.output.empty() && shm->Find(hints.output);
    if (hints.InPlace() && (context.has_output || shared_output)) {
      return Annotate(status,
                      "not tried again, since the output is an input and may be partly written");
    }
    if (hints.once || context.retry == CallContext::Retry::kNever) return status;
    if (context.retry == CallContext::Retry::kAfresh) failing.clear();
    do {  // For as long as the daemon lives, it may still be writing there.
      if (!pause(member.daemon.get())) return status;
      GF_RETURN_IF_ERROR(CheckLimits(options));
    } while (shared_output && shm->IsOpen());
  }
}

absl::StatusOr<Member> Router::Choose(const RoutingHints& hints, const CallOptions& options) {
  const Membership::Members members = membership_->members();
  if (members->size() == 1) return members->front();
  if (!hints.buffer_ids.empty()) {
    GF_ASSIGN_OR_RETURN(Member first, OwnerOf(hints.buffer_ids[0], options));
    for (const std::string& id : std::span(hints.buffer_ids).subspan(1)) {
      GF_ASSIGN_OR_RETURN(const Member other, OwnerOf(id, options));
      if (other.daemon->instance_id() == first.daemon->instance_id()) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "buffer ", hints.buffer_ids[0], " is on ", first.endpoint.ToString(), " but buffer ", id,
          " is on ", other.endpoint.ToString(), "; one call's buffers must be on one daemon"));
    }
    return first;
  }
  if (hints.home) return Home(options);
  for (const Member& member : *members) {
    if (Shares(member, hints)) return member;
  }
  const std::vector<const Member*> fittest = Fittest(*members);
  return *fittest[turn_++ % fittest.size()];
}

absl::StatusOr<Member> Router::OwnerOf(const std::string& id, const CallOptions& options) {
  Membership::Members members = membership_->members();
  if (const Member* owner = FindOwner(*members, id)) return *owner;
  // An older daemon does not say which ids are its own.
  if (Member home = Home(options); home.daemon->instance_id().empty()) return home;
  membership_->Survey(options);  // Its daemon may be new, or may have restarted unnoticed.
  GF_RETURN_IF_ERROR(CheckLimits(options));
  members = membership_->members();
  if (const Member* owner = FindOwner(*members, id)) return *owner;
  const auto down = std::ranges::find_if_not(*members, &Member::up);
  if (down != members->end()) {
    return absl::UnavailableError(
        absl::StrCat("buffer ", Quote(id),
                     " is on no daemon that answers, and may have been lost with another: ",
                     down->status.message()));
  }
  return absl::NotFoundError(
      absl::StrCat("no buffer ", Quote(id), " on any of ", members->size(),
                   " daemons: it is from another, or was lost when its daemon restarted"));
}

Member Router::Home(const CallOptions& options) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<DaemonConnection> before = home_.lock();
  lock.unlock();
  // Moving parts the client's buffers, so one broken connection is no reason to.
  const Membership::Members suspects = membership_->members();
  for (const Member& member : *suspects) {
    if (!before || member.daemon != before || member.up() ||
        std::ranges::none_of(*suspects, &Member::up))
      continue;
    if (membership_->GreetOne(member, options).ok() || !CheckLimits(options).ok()) return member;
  }

  lock.lock();
  const Membership::Members all = membership_->members();
  const std::vector<Member>& members = *all;
  const std::vector<const Member*> fittest = Fittest(members);
  const auto kept = std::ranges::find(members, home_.lock(), &Member::daemon);
  if (kept != members.end() && kept->daemon && (kept->up() || !fittest[0]->up())) return *kept;
  // Rendezvous hashing: clients agree without talking, even as daemons come and go.
  const Member& home = **std::ranges::max_element(fittest, {}, [&](const Member* member) {
    return std::hash<std::string>()(membership_->options().affinity + ' ' +
                                    member->endpoint.ToString());
  });
  home_ = home.daemon;
  return home;
}

}  // namespace gpuferry
