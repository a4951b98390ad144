#include "client/cpp/src/roster.h"

#include <algorithm>
#include <atomic>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/sleep.h"

namespace gpuferry {
namespace {

using Member = Roster::Member;

constexpr size_t kMaxDaemons = 256;
constexpr std::chrono::milliseconds kWatchPeriod(500);
// Names and healthy daemons are looked at less often than those that are down.
constexpr int kRoundsBetweenSurveys = 10;
// Once one daemon has answered, connecting waits only this long for the others.
constexpr absl::Duration kStragglerTime = absl::Milliseconds(250);

auto Find(std::vector<Member>& members, const Endpoint& endpoint) {
  return std::ranges::find(members, endpoint.ToString(),
                           [](const Member& one) { return one.endpoint.ToString(); });
}

void Enlist(std::vector<Member>& members, const Endpoint& endpoint) {
  if (const auto known = Find(members, endpoint); known != members.end()) {
    known->listed = true;
  } else if (members.size() < kMaxDaemons) {
    members.push_back({endpoint});
  }
}

absl::Status WhyNoneAnswers(const std::vector<Member>& members) {
  // A refusal says more than silence.
  const auto refused = std::ranges::find_if(
      members, [](const Member& one) { return !absl::IsUnavailable(one.status); });
  if (refused != members.end()) return refused->status;
  if (members.size() == 1) return members[0].status;
  return absl::UnavailableError(
      absl::StrCat("none of ", members.size(), " daemons answers: ", members[0].status.message()));
}

}  // namespace

Roster::Roster(std::vector<Address> addresses, std::shared_ptr<Credentials> credentials,
               ClientOptions options)
    : addresses_(std::move(addresses)),
      credentials_(std::move(credentials)),
      options_(std::move(options)),
      members_(std::make_shared<std::vector<Member>>()) {}

Roster::Roster(const std::shared_ptr<Session>& session)
    : members_(std::make_shared<std::vector<Member>>(
          1, Member{session->connections().endpoint(), session, absl::OkStatus()})) {}

absl::StatusOr<std::unique_ptr<Roster>> Roster::Connect(std::vector<Address> addresses,
                                                        const ClientOptions& options) {
  if (addresses.size() > kMaxDaemons) {
    return absl::InvalidArgumentError(absl::StrCat("a client has up to ", kMaxDaemons, " daemons"));
  }
  GF_ASSIGN_OR_RETURN(auto credentials, Credentials::Load(options.security));
  for (Address& address : addresses) {
    GF_RETURN_IF_ERROR(credentials->CheckFitFor(address));
    address.needs_tls = false;  // One daemon has one name, however it was spelled.
  }
  const bool fixed = addresses.size() == 1 && !NeedsResolving(addresses[0]);
  auto roster = absl::WrapUnique(new Roster(std::move(addresses), std::move(credentials), options));
  roster->ResolveNames({});
  roster->Greet(Whom::kUntilOneAnswers, {});
  if (const Members members = roster->members(); std::ranges::none_of(*members, &Member::up)) {
    return WhyNoneAnswers(*members);
  }
  if (!fixed) roster->watcher_ = std::jthread(std::bind_front(&Roster::Watch, roster.get()));
  return roster;
}

Roster::Members Roster::members() const {
  const std::lock_guard lock(mutex_);
  return members_;
}

void Roster::Survey(const CallOptions& options) {
  ResolveNames(options);
  Greet(Whom::kAll, options);
}

void Roster::Note(const Session& session, const absl::Status& status) {
  Change([&](std::vector<Member>& members) {
    for (Member& member : members) {
      if (member.session.get() == &session) member.status = status;
    }
  });
}

CallOptions Roster::Bounded(const CallOptions& options) const {
  return {std::min(options.deadline, absl::Now() + options_.connect_timeout), options.stop};
}

void Roster::ResolveNames(const CallOptions& options) {
  const CallOptions limits = Bounded(options);
  std::vector<std::vector<Endpoint>> found(addresses_.size());
  const auto resolve = [&](uint64_t index) {
    const Address& address = addresses_[index];
    if (NeedsResolving(address)) found[index] = Resolve(address, limits);
    return absl::OkStatus();
  };
  Operation(limits).RunThreads(addresses_.size(), resolve).IgnoreError();
  for (size_t i = 0; i < addresses_.size(); ++i) Update(addresses_[i], found[i]);
}

void Roster::Update(const Address& address, const std::vector<Endpoint>& found) {
  Change([&](std::vector<Member>& members) {
    bool known = false;
    for (Member& member : members) {
      if (member.endpoint.address.ToString() != address.ToString()) continue;
      known = true;
      if (!found.empty()) member.listed = false;  // A failed look-up changes nothing.
    }
    if (!known && found.empty()) Enlist(members, {address});
    for (const Endpoint& endpoint : found) Enlist(members, endpoint);
    // One that is no longer listed stays for its buffers' sake, for as long as it answers.
    if (std::ranges::any_of(members, &Member::up)) {
      std::erase_if(members, [](const Member& one) { return !one.listed && !one.up(); });
    }
  });
}

void Roster::Greet(Whom whom, const CallOptions& options) {
  const Members all = members();
  std::stop_source stragglers;
  const std::stop_callback pass_on(options.stop, [&] { stragglers.request_stop(); });
  const CallOptions limits = {options.deadline, stragglers.get_token()};
  std::atomic<size_t> ended = 0;
  const auto greet = [&](uint64_t index) {
    const Member& member = (*all)[index];
    if (whom == Whom::kThoseDown && member.up()) return absl::OkStatus();
    const bool answered = GreetOne(member, limits).ok();
    ++ended;
    if (answered && whom == Whom::kUntilOneAnswers) {
      for (const Stopwatch watch; ended < all->size() && watch.elapsed() < kStragglerTime;) {
        absl::SleepFor(absl::Milliseconds(1));
      }
      stragglers.request_stop();
    }
    return absl::OkStatus();
  };
  Operation(limits).RunThreads(all->size(), greet).IgnoreError();
}

absl::Status Roster::GreetOne(const Member& member, const CallOptions& options) {
  absl::StatusOr<std::shared_ptr<Session>> session = member.session;
  if (!member.session) {
    Endpoint endpoint = member.endpoint;
    endpoint.has_peers = members()->size() > 1;
    session = Session::Connect(endpoint, credentials_, options_, Bounded(options));
  } else if (absl::Status status = member.session->Greet(Bounded(options)).status(); !status.ok()) {
    session = std::move(status);
  }
  // The caller's impatience says nothing about a daemon that was up.
  if (absl::IsCancelled(session.status()) || (member.up() && !Operation(options).Check().ok())) {
    return session.status();
  }
  Change([&](std::vector<Member>& members) {
    const auto current = Find(members, member.endpoint);
    if (current == members.end()) return;
    current->status = session.status();
    if (session.ok() && !current->session) current->session = *session;
  });
  return session.status();
}

void Roster::Change(const std::function<void(std::vector<Member>&)>& change) {
  Members old;  // dropped after the lock, since ending a session takes a while
  const std::lock_guard lock(mutex_);
  auto next = std::make_shared<std::vector<Member>>(*members_);
  change(*next);
  old = std::exchange(members_, std::move(next));
}

void Roster::Watch(const std::stop_token& stop) {
  for (uint64_t round = 1; SleepUnlessStopped(stop, kWatchPeriod); ++round) {
    const Members all = members();
    if (round % kRoundsBetweenSurveys == 0 || std::ranges::none_of(*all, &Member::up)) {
      Survey({.stop = stop});
    } else if (!std::ranges::all_of(*all, &Member::up)) {
      Greet(Whom::kThoseDown, {.stop = stop});
    }
  }
}

}  // namespace gpuferry
