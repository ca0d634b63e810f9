#include "net/control_plane.h"

#include <algorithm>
#include <tuple>
#include <vector>

#include "base/deadline.h"
#include "base/log.h"
#include "base/status.h"
#include "net/report_format.h"
#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// No group has this key.
constexpr uint64_t kNoGroup = 0;
constexpr size_t kFailuresKept = 256;
// These two limits keep a goodbye and an answer within one message.
constexpr size_t kDeparturesKept = 512;
constexpr size_t kMostStragglers = 256;
// A rank that has said nothing for this long may have made calls since.
constexpr absl::Duration kFreshFor = absl::Milliseconds(500);

template <class Value>
const Value* find_by_key(const std::deque<std::pair<uint64_t, Value>>& list, uint64_t key) {
  const auto found = std::ranges::find(list, key, &std::pair<uint64_t, Value>::first);
  return found == list.end() ? nullptr : &found->second;
}

}  // namespace

NetControlPlane::NetControlPlane(Links::Setup setup, const Topology& world, Backend& local)
    : ControlPlane(local.control().own()),
      world_(world),
      local_(local),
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

NetControlPlane::GroupState& NetControlPlane::join(uint64_t key) {
  const std::lock_guard lock(mutex_);
  GroupState& group = groups_[key];
  group.key_ = key;
  if (const absl::Status* cause = find_by_key(failures_heard_, key)) {
    group.cause_ = *cause;
    group.failed_.store(true);
  }
  return group;
}

void NetControlPlane::leave(GroupState& group) {
  const std::lock_guard lock(mutex_);
  if (departures_.size() == kDeparturesKept) departures_.pop_front();
  departures_.emplace_back(group.key_, group.own_[group.key_].started);
  groups_.erase(departures_.back().first);
}

absl::Status NetControlPlane::announced_failure(const GroupState& group) {
  const std::lock_guard lock(mutex_);
  return group.cause_;
}

// The failure is forwarded first, since this rank may exit as soon as it knows.
void NetControlPlane::announce_failure(uint64_t key, const absl::Status& cause) {
  std::unique_lock lock(mutex_);
  if (cause.ok()) return;
  if (failed_groups_.insert(key, monotonic_now())) {
    lock.unlock();
    links_.send_to_all(compose(Kind::kFailure).put(key).put(cause).bytes());
    lock.lock();
    if (failures_heard_.size() == kFailuresKept) failures_heard_.pop_front();
    failures_heard_.emplace_back(key, cause);
    failures_.fetch_add(1, std::memory_order_relaxed);
  }
  if (const auto group = groups_.find(key); group != groups_.end()) {
    group->second.cause_.Update(cause);
    group->second.failed_.store(true);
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
  if (const Peer& peer = peers_[rank]; peer.announced == Presence::kLeft) {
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
  if (peer.presence() != Presence::kPresent) return;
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
    } else if (const uint64_t* started = find_by_key(departures_, key)) {
      progress = {channel == key ? *started : 0, true, {}};
      if (const absl::Status* heard = find_by_key(failures_heard_, key)) cause = *heard;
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
  std::tie(peer.error, peer.error_since) = get_error(reader);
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
  const auto peer = peers_.find(rank);
  return peer == peers_.end() ? Presence::kPresent : peer->second.presence();
}

bool NetControlPlane::seen_to_die(int rank) {
  const std::lock_guard lock(mutex_);
  return peers_[rank].announced == Presence::kDied;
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
    state.presence = peer.presence();
    state.last_call_is_old = state.last_call && (now - peer.last_call_heard >= kFreshFor ||
                                                 now - state.probe.silent_since >= kProbeTimeout);
    // A rank that has gone has said all that it ever will.
    if (state.presence != Presence::kPresent) state.probe = {};
  }
  state.rank = rank;
  return state;
}

void NetControlPlane::cast(const GroupState& group, int rank, const Ballot& ballot) {
  links_.send(rank,
              compose(Kind::kBallot).put(group.key_).put(ballot.stage).put(ballot.dropped).bytes());
}

std::map<int, Ballot> NetControlPlane::ballots(const GroupState& group) {
  const std::lock_guard lock(mutex_);
  return group.ballots_;
}

std::string NetControlPlane::heartbeat() {
  const std::lock_guard lock(mutex_);
  if (!leaving_) return compose(Kind::kHeartbeat).put(own().last_call()).bytes();
  Writer goodbye = compose(Kind::kGoodbye);
  put_error(goodbye, own().read());
  for (const auto& [key, started] : departures_) goodbye.put(key).put(started);
  return goodbye.bytes();
}

void NetControlPlane::hear_goodbye(int rank, Reader& reader) {
  links_.drop(rank);
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  std::tie(peer.error, peer.error_since) = get_error(reader);
  while (!reader.rest().empty()) {
    const auto key = reader.get<uint64_t>();
    peer.farewell[key] = reader.get<uint64_t>();
  }
  if (peer.announced == Presence::kPresent) peer.announced = Presence::kLeft;
}

void NetControlPlane::on_message(int rank, std::string_view message) {
  Reader reader(message);
  switch (reader.get<Kind>()) {
    case Kind::kGoodbye:
      return hear_goodbye(rank, reader);
    case Kind::kLost: {
      const int lost = reader.get<int>();
      // A rank that has been given up sees the others hang up, and takes that for their deaths.
      if (const std::lock_guard lock(mutex_); peers_[rank].announced == Presence::kCutOff) return;
      return hear_of_loss(lost, reader.get<Presence>());
    }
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
      Peer& peer = peers_[rank];
      std::tie(peer.error, peer.error_since) = get_error(reader);
      return;
    }
    case Kind::kBallot: {
      const std::lock_guard lock(mutex_);
      const auto key = reader.get<uint64_t>();
      if (!groups_.contains(key) && find_by_key(departures_, key) != nullptr) return;
      groups_[key].ballots_[rank] = {reader.get<Ballot::Stage>(), reader.get_string()};
      return local_.doorbell().ring();
    }
  }
}

void NetControlPlane::on_loss(int rank, Loss loss, const absl::Status& error) {
  // The others hang up on hearing goodbye.
  if (const std::lock_guard lock(mutex_); leaving_) return;
  log(LogLevel::kInfo, world_.rank(), text("lost the link to rank ", rank, ": ", error.message()));
  if (loss == Loss::kClosed) return hear_of_loss(rank, Presence::kDied);
  if (loss == Loss::kHungUp) hear_of_loss(world_.rank(), Presence::kCutOff);
  if (loss == Loss::kSilent || loss == Loss::kHungUp) return hear_of_loss(rank, Presence::kCutOff);
  const std::lock_guard lock(mutex_);
  if (loss == Loss::kRefused) {
    peers_[rank].vanished = true;
  } else {
    peers_[rank].link_error = with_context(error, text("cannot link to rank ", rank));
  }
}

void NetControlPlane::hear_of_loss(int rank, Presence how) {
  if (rank < 0 || rank >= world_.size() || !is_lost(how)) return;
  bool passes_on = false;
  {
    const std::lock_guard lock(mutex_);
    given_up_ |= rank == world_.rank();
    if (rank == world_.rank()) return;
    passes_on = !given_up_;
    if (given_up_) how = Presence::kCutOff;
    Presence& presence = peers_[rank].announced;
    if (presence != Presence::kPresent) return;
    presence = how;
  }
  if (passes_on) links_.send_to_all(compose(Kind::kLost).put(rank).put(how).bytes());
  // A rank that is cut off from some ranks must not go on with the rest. A dead rank's link is left
  // to deliver its last words.
  if (how == Presence::kCutOff) links_.drop(rank);
  local_.doorbell().ring();
}

}  // namespace funcol::detail::net
