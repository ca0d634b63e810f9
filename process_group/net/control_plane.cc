#include "net/control_plane.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/deadline.h"
#include "base/log.h"
#include "base/status.h"
#include "diagnostics/failure_messages.h"
#include "net/report_format.h"
#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// No group has this key.
constexpr uint64_t kNoGroup = 0;
constexpr size_t kFailuresKept = 256;
// A timeout names no more ranks than this, so an answer need not grow with the group.
constexpr size_t kMostStragglers = 256;
// A rank that has said nothing for this long may have made calls since.
constexpr absl::Duration kFreshFor = absl::Milliseconds(500);

}  // namespace

NetControlPlane::NetControlPlane(Links::Setup setup, const Topology& world, Backend& local)
    : ControlPlane(local.control().own()),
      world_(world),
      local_(local),
      detector_(world.rank(), world.size(), setup.heartbeat_limit, detector_outbox_),
      links_(std::move(setup), *this) {}

NetControlPlane::~NetControlPlane() {
  {
    const std::lock_guard lock(mutex_);
    leaving_ = true;
  }
  links_.send_to_all(heartbeat());
  links_.close();
}

absl::Status NetControlPlane::start(const Deadline& deadline) {
  FUNCOL_RETURN_IF_ERROR(links_.start());
  std::vector<int> neighbours;
  for (int distance = 1; distance < world_.size(); distance *= 2) {
    neighbours.push_back(world_.behind(-distance));
    neighbours.push_back(world_.behind(distance));
  }
  return links_.await(neighbours, deadline);
}

// The key is written only once, since threads read it with no lock.
NetControlPlane::GroupState& NetControlPlane::state_for(uint64_t key) {
  const auto [group, added] = groups_.try_emplace(key);
  if (added) group->second.key_ = key;
  return group->second;
}

NetControlPlane::GroupState& NetControlPlane::join(uint64_t key, const Topology& members) {
  const std::lock_guard lock(mutex_);
  GroupState& group = state_for(key);
  group.members_ = &members;
  tell_of_withdrawal(group, group.ballots_.note_joined());
  const auto heard =
      std::ranges::find(failures_heard_, key, &std::pair<uint64_t, absl::Status>::first);
  if (heard != failures_heard_.end()) {
    group.cause_ = heard->second;
    group.failed_.store(true);
  }
  return group;
}

void NetControlPlane::leave(GroupState& group) {
  const Topology& members = *group.members_;
  std::vector<int> world_ranks(members.size());
  for (int rank = 0; rank < members.size(); ++rank) world_ranks[rank] = members.world_rank(rank);
  const std::lock_guard lock(mutex_);
  const uint64_t key = group.key_;
  // Members on one host see a departure in shared memory.
  if (members.hosts() > 1) {
    departures_.add(key, {group.own_[key].started, group.cause_}, world_ranks, members.rank());
  }
  groups_.erase(key);
}

absl::Status NetControlPlane::announced_failure(const GroupState& group) {
  const std::lock_guard lock(mutex_);
  return group.cause_;
}

// The failure is forwarded first, since this rank may exit as soon as it knows.
void NetControlPlane::announce_failure(uint64_t key, const absl::Status& cause) {
  std::unique_lock lock(mutex_);
  if (cause.ok()) return;
  const absl::Status seen_here = as_seen_here(cause);
  if (failed_groups_.insert(key, monotonic_now())) {
    lock.unlock();
    links_.send_to_all(compose(Kind::kFailure).put(key).put(cause).bytes());
    lock.lock();
    if (failures_heard_.size() == kFailuresKept) failures_heard_.pop_front();
    failures_heard_.emplace_back(key, seen_here);
    failures_.fetch_add(1, std::memory_order_relaxed);
  }
  if (const auto group = groups_.find(key); group != groups_.end()) {
    group->second.cause_.Update(seen_here);
    group->second.failed_.store(true);
  } else if (DepartureLog::Departure* departure = departures_.find(key)) {
    departure->cause.Update(seen_here);
  }
  local_.doorbell().ring();
}

void NetControlPlane::note_started(GroupState& group, uint64_t channel, uint64_t transfers) {
  const std::lock_guard lock(mutex_);
  group.own_[channel] = {transfers, false, {}};
}

void NetControlPlane::note_stragglers(GroupState& group, uint64_t channel, Stragglers stragglers) {
  stragglers.ranks.resize(std::min(stragglers.ranks.size(), kMostStragglers));
  const std::lock_guard lock(mutex_);
  group.own_[channel].stragglers = std::move(stragglers);
}

ProgressSample NetControlPlane::probe_channel(GroupState& group, uint64_t channel, int rank,
                                              absl::Duration since) {
  const absl::Duration now = monotonic_now();
  std::unique_lock lock(mutex_);
  if (detector_.said_goodbye(rank)) {
    const Peer& peer = peers_[rank];
    const auto joined = peer.farewell.find(channel);
    return {{joined == peer.farewell.end() ? 0 : joined->second, true, {}}, now, now};
  }
  ProgressSample& known = group.samples_[{channel, rank}];
  if (known.answered < known.asked || known.asked >= since) return known;
  known.asked = now;
  ProgressSample sample = known;
  send_probe(std::move(lock), rank, group.key_, channel, now);
  return sample;
}

void NetControlPlane::probe(int rank, absl::Duration since) {
  if (world_.is_local(rank)) return;
  std::unique_lock lock(mutex_);
  const Peer& peer = peers_[rank];
  if (detector_.presence(rank) != Presence::kPresent) return;
  if (peer.probe.answered < peer.asked || peer.asked >= since) return;
  send_probe(std::move(lock), rank, kNoGroup, kNoGroup, monotonic_now());
}

// The answer repeats the key, the channel and the time, so the time is only ever read by this
// rank's clock.
void NetControlPlane::send_probe(std::unique_lock<std::mutex> lock, int rank, uint64_t key,
                                 uint64_t channel, absl::Duration now) {
  Peer& peer = peers_[rank];
  peer.asked = std::max(peer.asked, now);
  peer.probe.silent_since = std::min(peer.probe.silent_since, now);
  lock.unlock();
  links_.send(rank, compose(Kind::kProbe).put(key).put(channel).put(now).bytes(), true);
}

void NetControlPlane::answer(int rank, Reader& reader) {
  const auto key = reader.get<uint64_t>();
  const auto channel = reader.get<uint64_t>();
  PeerProgress progress;
  absl::Status cause;
  {
    const std::lock_guard lock(mutex_);
    if (const auto group = groups_.find(key); group != groups_.end()) {
      progress = group->second.own_[channel];
      cause = group->second.cause_;
      // The asker may reach every member itself, and would wait in vain for this rank.
      if (cause.ok() && channel == key) cause = cut_within(group->second);
      // A rank that is shrinking the group has failed it already.
      if (group->second.ballots_.has_called(rank)) cause = absl::OkStatus();
    } else if (const DepartureLog::Departure* departure = departures_.find(key)) {
      progress = {channel == key ? departure->started : 0, true, {}};
      cause = departure->cause;
    }
  }
  // The link may be newer than the failure.
  if (!cause.ok()) links_.send(rank, compose(Kind::kFailure).put(key).put(cause).bytes());
  Writer reply = compose(Kind::kAnswer);
  reply.put(key).put(channel).put(reader.get<absl::Duration>());
  put_progress(reply, progress);
  const std::lock_guard lock(error_mutex_);
  const RankState state = own().read();
  put_waits(reply.put(state.last_call.value_or(LastCall())), state.report);
  put_error(reply, state);
  links_.send(rank, reply.bytes());
}

void NetControlPlane::hear_answer(int rank, Reader& reader) {
  const auto key = reader.get<uint64_t>();
  const auto channel = reader.get<uint64_t>();
  const auto asked = reader.get<absl::Duration>();
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  const absl::Duration now = peer.last_call_heard = monotonic_now();
  // Two threads' probes may have left in the other order.
  const absl::Duration latest = std::max(peer.probe.answered, asked);
  peer.probe = {latest, latest < peer.asked ? now : absl::InfiniteDuration()};
  PeerProgress progress = get_progress(reader, asked);
  peer.last_call = reader.get<LastCall>();
  const WaitReport report = get_waits(reader, world_.size(), asked);
  const bool waiting = !report.waits.empty() || report.unsure;
  peer.report = waiting ? std::make_unique<WaitReport>(report) : nullptr;
  hear_error(peer, reader);
  const auto group = groups_.find(key);
  if (group == groups_.end()) return;
  if (progress.left) group->second.left_.insert(rank);
  ProgressSample& sample = group->second.samples_[{channel, rank}];
  sample.progress = std::move(progress);
  sample.answered = asked;
}

Presence NetControlPlane::presence(const GroupState& group, int rank) {
  const std::lock_guard lock(mutex_);
  if (group.left_.contains(rank)) return Presence::kLeft;
  return detector_.presence(rank);
}

bool NetControlPlane::seen_to_die(int rank) {
  const std::lock_guard lock(mutex_);
  return detector_.seen_to_die(rank);
}

absl::Status NetControlPlane::link_error(int rank) {
  const std::lock_guard lock(mutex_);
  const auto peer = peers_.find(rank);
  return peer == peers_.end() ? absl::OkStatus() : peer->second.link_error;
}

void NetControlPlane::post_error(const absl::Status& error, absl::Duration since) {
  ControlPlane::post_error(error, since);
  Writer message = compose(Kind::kError);
  put_error(message, own().read());
  const std::lock_guard lock(error_mutex_);
  links_.send_to_all(message.bytes());
}

RankState NetControlPlane::state_of(int rank) {
  RankState state;
  if (world_.is_local(rank)) {
    state = local_.control().state_of(world_.local_rank(rank));
  } else {
    const std::lock_guard lock(mutex_);
    const Peer& peer = peers_[rank];
    const absl::Duration now = monotonic_now();
    state = {.probe = peer.probe,
             .last_call = peer.last_call,
             .error = peer.error,
             .error_since = peer.error_since};
    if (peer.report != nullptr) state.report = *peer.report;
    state.presence = detector_.presence(rank);
    state.last_call_is_old = state.last_call && (now - peer.last_call_heard >= kFreshFor ||
                                                 now - state.probe.silent_since >= kProbeTimeout);
    // A rank that has gone has said all that it ever will.
    if (state.presence != Presence::kPresent) state.probe = {};
  }
  state.rank = rank;
  return state;
}

bool NetControlPlane::note_shrinking(GroupState& group) {
  const std::lock_guard lock(mutex_);
  return group.ballots_.note_called();
}

void NetControlPlane::cast(const GroupState& group, int rank, const Ballot& ballot,
                           bool rules_it_out) {
  Writer message = compose(Kind::kBallot);
  put_ballot(message.put(group.key_).put(rules_it_out), ballot);
  links_.send(rank, message.bytes());
}

std::optional<std::map<int, Ballot>> NetControlPlane::changed_ballots(GroupState& group) {
  const std::lock_guard lock(mutex_);
  return group.ballots_.read_if_changed();
}

ShrinkConsensus::Standing NetControlPlane::standing(const GroupState& group, int rank) {
  const std::lock_guard lock(mutex_);
  const bool left = group.left_.contains(rank);
  return {.presence = left ? Presence::kLeft : detector_.presence(rank),
          .exited = detector_.gone_without_parting(rank),
          // A parting would have come before the answer that told of the departure.
          .left_group = left && !detector_.has_parted(rank),
          .link_error = peers_[rank].link_error};
}

void NetControlPlane::announce_parting(const std::vector<int>& ranks) {
  const std::lock_guard lock(mutex_);
  detector_.announce_parting(ranks);
}

bool NetControlPlane::partings_are_known() {
  const std::lock_guard lock(mutex_);
  return detector_.partings_are_known(monotonic_now());
}

void NetControlPlane::hear_ballot(int rank, Reader& reader) {
  const auto key = reader.get<uint64_t>();
  const bool rules_this_rank_out = reader.get<uint8_t>() != 0;
  const std::lock_guard lock(mutex_);
  if (!groups_.contains(key) && departures_.find(key) != nullptr) return;
  GroupState& group = state_for(key);
  tell_of_withdrawal(group, group.ballots_.add(rank, get_ballot(reader), rules_this_rank_out));
  local_.doorbell().ring();
}

void NetControlPlane::tell_of_withdrawal(const GroupState& group, const std::vector<int>& ranks) {
  for (const int rank : ranks) cast(group, rank, {.stage = Ballot::Stage::kWithdrawn}, false);
}

// Why no collective of the group can succeed on this rank, or OK.
absl::Status NetControlPlane::cut_within(const GroupState& group) const {
  if (group.members_ == nullptr || !detector_.knows_of_cut()) return absl::OkStatus();
  std::vector<int> lost;
  for (int member = 0; member < group.members_->size(); ++member) {
    const int rank = group.members_->world_rank(member);
    if (!world_.is_local(rank) && detector_.presence(rank) == Presence::kCutOff) {
      lost.push_back(rank);
    }
  }
  std::ranges::sort(lost);
  return lost.empty() ? absl::OkStatus() : far_side_lost(lost, world_.rank(), group.key_);
}

void NetControlPlane::hear_error(Peer& peer, Reader& reader) {
  std::tie(peer.error, peer.error_since) = get_error(reader);
  peer.error = as_seen_here(peer.error);
}

// An error can come round a cut by way of a third host, and then names this side as lost.
absl::Status NetControlPlane::as_seen_here(const absl::Status& error) const {
  const FailureCause cause = cause_of(error);
  if (cause.kind != FailureCause::Kind::kDied) return error;
  const std::vector<int> far_side = detector_.far_side(cause.ranks, world_, monotonic_now());
  return far_side.empty() ? error : far_side_lost(far_side, world_.rank(), cause.group);
}

std::string NetControlPlane::heartbeat() {
  const std::lock_guard lock(mutex_);
  detector_.note_running(monotonic_now());
  if (!leaving_) return compose(Kind::kHeartbeat).put(own().last_call()).bytes();
  Writer goodbye = compose(Kind::kGoodbye);
  put_error(goodbye, own().read());
  for (const auto& [key, departure] : departures_.departures()) {
    goodbye.put(key).put(departure.started);
  }
  return goodbye.bytes();
}

void NetControlPlane::hear_goodbye(int rank, Reader& reader) {
  links_.drop(rank);
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  hear_error(peer, reader);
  while (!reader.rest().empty()) {
    const auto key = reader.get<uint64_t>();
    peer.farewell[key] = reader.get<uint64_t>();
  }
  detector_.on_goodbye(rank);
}

void NetControlPlane::on_message(int rank, std::string_view message) {
  {
    const std::lock_guard lock(mutex_);
    detector_.note_heard(rank, monotonic_now());
  }
  Reader reader(message);
  switch (reader.get<Kind>()) {
    case Kind::kGoodbye:
      return hear_goodbye(rank, reader);
    case Kind::kDetector: {
      const std::lock_guard lock(mutex_);
      detector_.on_message(rank, reader);
      return local_.doorbell().ring();
    }
    case Kind::kDepartures: {
      const std::lock_guard lock(mutex_);
      return departures_.on_message(reader);
    }
    case Kind::kBallot:
      return hear_ballot(rank, reader);
    case Kind::kFailure: {
      const auto key = reader.get<uint64_t>();
      return announce_failure(key, reader.get_status());
    }
    case Kind::kProbe:
      return answer(rank, reader);
    case Kind::kAnswer:
      return hear_answer(rank, reader);
    case Kind::kHeartbeat: {
      const std::lock_guard lock(mutex_);
      peers_[rank].last_call = reader.get<LastCall>();
      peers_[rank].last_call_heard = monotonic_now();
      return;
    }
    case Kind::kError: {
      const std::lock_guard lock(mutex_);
      return hear_error(peers_[rank], reader);
    }
  }
}

void NetControlPlane::on_loss(int rank, Loss loss, const absl::Status& error) {
  // The others hang up on hearing goodbye.
  if (const std::lock_guard lock(mutex_); leaving_) return;
  log(LogLevel::kInfo, world_.rank(), text("lost the link to rank ", rank, ": ", error.message()));
  const std::lock_guard lock(mutex_);
  if (loss == Loss::kClosed) {
    detector_.on_closed(rank, monotonic_now());
  } else if (loss == Loss::kRefused) {
    detector_.on_refused(rank, monotonic_now());
  } else if (loss == Loss::kOwn) {
    peers_[rank].link_error =
        with_context(error, text("rank ", world_.rank(), " cannot connect to rank ", rank));
  } else {
    detector_.on_unreachable(rank);
  }
  local_.doorbell().ring();
}

}  // namespace funcol::detail::net
