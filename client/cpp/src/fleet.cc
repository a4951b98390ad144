#include "client/cpp/src/fleet.h"

#include <algorithm>
#include <map>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/text.h"
#include "gpuferry/wire/address.h"

namespace gpuferry {
namespace {

using Member = Roster::Member;

// New work goes to the members with the highest of these.
int Fitness(const Member& member) {
  return !member.session ? 0 : !member.up() ? 1 : !member.listed ? 2 : 3;
}

std::vector<const Member*> Fittest(const std::vector<Member>& members) {
  const int best = Fitness(*std::ranges::max_element(members, {}, Fitness));
  std::vector<const Member*> fittest;
  for (const Member& member : members) {
    if (Fitness(member) == best) fittest.push_back(&member);
  }
  return fittest;
}

bool Shares(const Member& member, const Needs& needs) {
  const auto local = member.session ? member.session->local() : nullptr;
  if (!local) return false;
  const auto shared = [&](std::span<const std::byte> bytes) {
    return local->link->Find(bytes).has_value();
  };
  return (shared(needs.output) || (member.up() && std::ranges::any_of(needs.inputs, shared))) &&
         local->link->IsOpen();
}

// Two addresses may lead to one daemon, so one that is up comes first.
const Member* FindOwner(const std::vector<Member>& members, const std::string& id) {
  const Member* owner = nullptr;
  for (const Member& member : members) {
    if (!member.session || (owner != nullptr && owner->up())) continue;
    if (member.session->Issued(id)) owner = &member;
  }
  return owner;
}

}  // namespace

void Needs::Read(const Input& array) {
  array.in_daemon ? buffer_ids.push_back(&array.buffer_id) : inputs.push_back(array.bytes);
  total_bytes += array.bytes.size();
}

void Needs::Write(const Output& array) {
  if (array.in_daemon) buffer_ids.push_back(&array.buffer_id);
  once = array.in_daemon;
  output = array.bytes;
  total_bytes += array.bytes.size();
}

bool Needs::InPlace() const {
  return std::ranges::any_of(inputs, [&](std::span<const std::byte> input) {
    return !input.empty() && (input.data() == output.data() || OverlapInPart(input, output));
  });
}

absl::StatusOr<std::shared_ptr<Fleet>> Fleet::Connect(const ClientOptions& options) {
  if (options.connections < 1 || options.connections > 64) {
    return absl::InvalidArgumentError(
        absl::StrCat("a client has 1 to 64 connections, not ", options.connections));
  }
  GF_ASSIGN_OR_RETURN(
      auto addresses,
      Address::ParseList(options.address.empty() ? DefaultAddress() : options.address));
  std::string text;
  for (const Address& address : addresses) text += (text.empty() ? "" : ",") + address.ToString();
  GF_ASSIGN_OR_RETURN(auto roster, Roster::Connect(std::move(addresses), options));
  return std::make_shared<Fleet>(text, std::move(roster), options.retry_time, options.affinity);
}

std::shared_ptr<Fleet> Fleet::Of(const std::shared_ptr<Session>& session) {
  return std::make_shared<Fleet>(session->connections().endpoint().ToString(),
                                 std::make_unique<Roster>(session), absl::ZeroDuration(), "");
}

Fleet::Fleet(std::string address, std::unique_ptr<Roster> roster, absl::Duration retry_time,
             std::string affinity)
    : address_(std::move(address)),
      roster_(std::move(roster)),
      retry_time_(retry_time),
      affinity_(affinity.empty() ? std::to_string(std::random_device()()) : std::move(affinity)),
      turn_(std::random_device()()) {}

absl::Status Fleet::Run(const Needs& needs, const CallOptions& options, Attempt attempt) {
  std::map<const Session*, Stopwatch> failing;
  // Sleeps before the next try, unless there is no time for one.
  const auto pause = [&](const Session* session) {
    const absl::Duration elapsed = failing[session].elapsed();
    const absl::Duration time =
        std::clamp(elapsed / 4, absl::Milliseconds(1), absl::Milliseconds(100));
    if (elapsed + time > retry_time_ || absl::Now() + time >= options.deadline) return false;
    absl::SleepFor(time);
    return true;
  };
  // A daemon that failed is asked first: if it is frozen, a new connection would take 20 s to fail.
  const auto answers = [&](Session& session) {
    if (!failing.contains(&session)) return absl::OkStatus();
    const absl::Duration time =
        std::max(retry_time_ - failing[&session].elapsed(), absl::Seconds(1));
    const absl::Status status =
        session.Greet({std::min(options.deadline, absl::Now() + time), options.stop}).status();
    return Operation(options).Check().ok() ? status : absl::OkStatus();
  };
  while (true) {
    GF_ASSIGN_OR_RETURN(const Member member, Choose(needs, options));
    const std::shared_ptr<Session::Local> local = member.session->local();
    Operation operation(options, needs.total_bytes);
    absl::Status status = answers(*member.session);
    if (!absl::IsUnavailable(status)) status = attempt(member.session, operation);
    if (status.ok() && !member.up()) roster_->Note(*member.session, status);
    if (!absl::IsUnavailable(status)) return status;
    roster_->Note(*member.session, status);

    const bool shared_output = local && !needs.output.empty() && local->link->Find(needs.output);
    if (needs.InPlace() && (operation.has_output() || shared_output)) {
      return Annotate(status,
                      "not tried again, since the output is an input and may be partly written");
    }
    if (needs.once || (needs.may_repeat && !needs.may_repeat())) return status;
    do {  // For as long as the daemon lives, it may still be writing there.
      if (!pause(member.session.get())) return status;
      GF_RETURN_IF_ERROR(Operation(options).Check());
    } while (shared_output && local->link->IsOpen());
  }
}

absl::StatusOr<Member> Fleet::Choose(const Needs& needs, const CallOptions& options) {
  const Roster::Members members = roster_->members();
  if (members->size() == 1) return members->front();
  if (!needs.buffer_ids.empty()) {
    GF_ASSIGN_OR_RETURN(Member first, OwnerOf(*needs.buffer_ids[0], options));
    for (const std::string* id : std::span(needs.buffer_ids).subspan(1)) {
      GF_ASSIGN_OR_RETURN(const Member other, OwnerOf(*id, options));
      if (other.session->instance_id() == first.session->instance_id()) continue;
      return absl::FailedPreconditionError(absl::StrCat(
          "buffer ", *needs.buffer_ids[0], " is on ", first.endpoint.ToString(), " but buffer ",
          *id, " is on ", other.endpoint.ToString(), "; one call's buffers must be on one daemon"));
    }
    return first;
  }
  if (needs.home) return Home(options);
  for (const Member& member : *members) {
    if (Shares(member, needs)) return member;
  }
  const std::vector<const Member*> fittest = Fittest(*members);
  return *fittest[turn_++ % fittest.size()];
}

absl::StatusOr<Member> Fleet::OwnerOf(const std::string& id, const CallOptions& options) {
  Roster::Members members = roster_->members();
  if (const Member* owner = FindOwner(*members, id)) return *owner;
  // An older daemon does not say which ids are its own.
  if (Member home = Home(options); home.session->instance_id().empty()) return home;
  roster_->Survey(options);  // Its daemon may be new, or may have restarted unnoticed.
  GF_RETURN_IF_ERROR(Operation(options).Check());
  members = roster_->members();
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

Member Fleet::Home(const CallOptions& options) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Session> before = home_.lock();
  lock.unlock();
  // Moving parts the client's buffers, so one broken connection is no reason to.
  const Roster::Members suspects = roster_->members();
  for (const Member& member : *suspects) {
    if (!before || member.session != before || member.up() ||
        std::ranges::none_of(*suspects, &Member::up))
      continue;
    if (roster_->GreetOne(member, options).ok() || !Operation(options).Check().ok()) return member;
  }

  lock.lock();
  const Roster::Members all = roster_->members();
  const std::vector<Member>& members = *all;
  const std::vector<const Member*> fittest = Fittest(members);
  const auto kept = std::ranges::find(members, home_.lock(), &Member::session);
  if (kept != members.end() && kept->session && (kept->up() || !fittest[0]->up())) return *kept;
  // Rendezvous hashing: clients agree without talking, even as daemons come and go.
  const Member& home = **std::ranges::max_element(fittest, {}, [&](const Member* member) {
    return std::hash<std::string>()(affinity_ + ' ' + member->endpoint.ToString());
  });
  home_ = home.session;
  return home;
}

}  // namespace gpuferry
