#include "client/cpp/src/routing/membership.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <random>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"

#include "gpuferry/base/sleep.h"
#include "gpuferry/base/text.h"

namespace gpuferry {
namespace {

using Member = Membership::Member;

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

Membership::Membership(const std::shared_ptr<DaemonConnection>& daemon)
    : options_{.address = daemon->carrier().endpoint().ToString(), .retry_time = {}},
      members_(std::make_shared<std::vector<Member>>(
          1, Member{daemon->carrier().endpoint(), daemon, absl::OkStatus()})) {}

absl::StatusOr<std::unique_ptr<Membership>> Membership::Connect(const ClientOptions& options) {
  if (options.connections < 1 || options.connections > 64) {
    return absl::InvalidArgumentError(
        absl::StrCat("a client has 1 to 64 connections, not ", options.connections));
  }
  auto membership = absl::WrapUnique(new Membership(options));
  GF_RETURN_IF_ERROR(membership->Start());
  return membership;
}

absl::Status Membership::Start() {
  if (options_.affinity.empty()) options_.affinity = std::to_string(std::random_device()());
  constexpr char kTtlVariable[] = "GPUFERRY_CLIENT_BUFFER_TTL";
  if (const char* ttl = std::getenv(kTtlVariable);
      ttl != nullptr && *ttl != 0 && options_.buffer_ttl == absl::ZeroDuration()) {
    const absl::StatusOr<absl::Duration> parsed = ParseDuration(ttl);
    GF_RETURN_IF_ERROR(Annotate(parsed.status(), kTtlVariable));
    options_.buffer_ttl = *parsed;
  }
  std::string& text = options_.address;
  GF_ASSIGN_OR_RETURN(addresses_, Address::ParseList(text.empty() ? DefaultAddress() : text));
  if (addresses_.size() > kMaxDaemons)
    return absl::InvalidArgumentError(absl::StrCat("a client has up to ", kMaxDaemons, " daemons"));
  GF_ASSIGN_OR_RETURN(credentials_, Credentials::Load(options_.security));
  text.clear();
  for (Address& address : addresses_) {
    GF_RETURN_IF_ERROR(credentials_->CheckFitFor(address));
    text += (text.empty() ? "" : ",") + address.ToString();
    address.needs_tls = false;  // One daemon has one name, however it was spelled.
  }
  ResolveNames({});
  Greet(Whom::kUntilOneAnswers, {});
  if (std::ranges::none_of(*members_, &Member::up)) return WhyNoneAnswers(*members_);
  if (addresses_.size() > 1 || NeedsResolving(addresses_[0]))
    watcher_ = std::jthread(std::bind_front(&Membership::Watch, this));
  return absl::OkStatus();
}

Membership::Members Membership::members() const {
  const std::lock_guard lock(mutex_);
  return members_;
}

void Membership::Survey(const CallOptions& options) {
  ResolveNames(options);
  Greet(Whom::kAll, options);
}

void Membership::Note(const DaemonConnection& daemon, const absl::Status& status) {
  Change([&](std::vector<Member>& members) {
    for (Member& member : members) {
      if (member.daemon.get() == &daemon) member.status = status;
    }
  });
}

CallOptions Membership::Bounded(const CallOptions& options) const {
  return {std::min(options.deadline, absl::Now() + options_.connect_timeout), options.stop};
}

void Membership::ResolveNames(const CallOptions& options) {
  const CallOptions limits = Bounded(options);
  std::vector<std::vector<Endpoint>> found(addresses_.size());
  const auto resolve = [&](uint64_t index) {
    const Address& address = addresses_[index];
    if (NeedsResolving(address)) found[index] = Resolve(address, limits);
    return absl::OkStatus();
  };
  CallContext(limits).RunThreads(addresses_.size(), resolve).IgnoreError();
  for (size_t i = 0; i < addresses_.size(); ++i) Update(addresses_[i], found[i]);
}

void Membership::Update(const Address& address, const std::vector<Endpoint>& found) {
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

void Membership::Greet(Whom whom, const CallOptions& options) {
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
  CallContext(limits).RunThreads(all->size(), greet).IgnoreError();
}

absl::Status Membership::GreetOne(const Member& member, const CallOptions& options) {
  absl::StatusOr<std::shared_ptr<DaemonConnection>> daemon = member.daemon;
  if (!member.daemon) {
    Endpoint endpoint = member.endpoint;
    endpoint.has_peers = members()->size() > 1;
    daemon = DaemonConnection::Connect(Carrier::For(endpoint, credentials_, options_), options_,
                                       Bounded(options));
  } else if (absl::Status status = member.daemon->Greet(Bounded(options)).status(); !status.ok()) {
    daemon = std::move(status);
  }
  // The caller's impatience says nothing about a daemon that was up.
  if (absl::IsCancelled(daemon.status()) || (member.up() && !CheckLimits(options).ok())) {
    return daemon.status();
  }
  Change([&](std::vector<Member>& members) {
    const auto current = Find(members, member.endpoint);
    if (current == members.end()) return;
    current->status = daemon.status();
    if (daemon.ok() && !current->daemon) current->daemon = *daemon;
  });
  return daemon.status();
}

void Membership::Change(const std::function<void(std::vector<Member>&)>& change) {
  Members old;  // dropped after the lock, since ending a connection takes a while
  const std::lock_guard lock(mutex_);
  auto next = std::make_shared<std::vector<Member>>(*members_);
  change(*next);
  old = std::exchange(members_, std::move(next));
}

void Membership::Watch(const std::stop_token& stop) {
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
