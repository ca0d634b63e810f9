#include "gloo/control_plane.h"

#include <algorithm>

#include "base/deadline.h"
#include "base/log.h"
#include "base/status.h"
#include "gloo/report_format.h"
#include "transport/probe_timing.h"

namespace funcol::detail::net {
namespace {

// No group has this key.
constexpr uint64_t kNoGroup = 0;
constexpr size_t kFailuresKept = 256;
// They must fit one message.
constexpr size_t kDeparturesKept = 512;
constexpr size_t kMostAbsent = 256;
// A rank that has said nothing for this long may have made calls since.
constexpr absl::Duration kFreshFor = absl::Milliseconds(500);

template <class Value>
const Value* find_by_key(const std::deque<std::pair<uint64_t, Value>>& list, uint64_t key) {
  const auto found = std::ranges::find(list, key, &std::pair<uint64_t, Value>::first);
  return found == list.end() ? nullptr : &found->second;
}

}  // namespace

NetControlPlane::NetControlPlane(Links::Setup setup, Backend& local)
    : local_(local),
      rank_(setup.rank),
      size_(setup.size),
      links_(std::move(setup), workers_, *this) {}

NetControlPlane::~NetControlPlane() {
  {
    const std::lock_guard lock(mutex_);
    leaving_ = true;
  }
  links_.send_to_all(heartbeat());
  links_.close();
  workers_.finish();
}

absl::Status NetControlPlane::start(const Deadline& deadline) {
  FUNCOL_RETURN_IF_ERROR(links_.start());
  std::vector<int> neighbours;
  for (int distance = 1; distance < size_; distance *= 2) {
    neighbours.push_back((rank_ + distance) % size_);
    neighbours.push_back((rank_ - distance + size_) % size_);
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

NetControlPlane::GroupState* NetControlPlane::find_group(uint64_t key) {
  if (!groups_.contains(key) && find_by_key(departures_, key) != nullptr) return nullptr;
  return &groups_[key];
}

void NetControlPlane::announce_failure(GroupState& group, const absl::Status& cause) {
  hear_of_failure(group.key_, cause);
}

absl::Status NetControlPlane::announced_failure(const GroupState& group) {
  const std::lock_guard lock(mutex_);
  return group.cause_;
}

// It is passed on first, since this rank may exit as soon as it knows.
void NetControlPlane::hear_of_failure(uint64_t key, const absl::Status& cause) {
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

void NetControlPlane::note_absent(GroupState& group, uint64_t channel, Absence absence) {
  absence.ranks.resize(std::min(absence.ranks.size(), kMostAbsent));
  const std::lock_guard lock(mutex_);
  group.own_[channel].absence = std::move(absence);
}

ProgressSample NetControlPlane::ask(GroupState& group, uint64_t channel, int rank,
                                    absl::Duration since) {
  const absl::Duration now = monotonic_now();
  std::unique_lock lock(mutex_);
  if (const Peer& peer = peers_[rank]; peer.presence == Presence::kLeft) {
    const auto joined = peer.farewell.find(channel);
    return {{joined == peer.farewell.end() ? 0 : joined->second, true, {}}, now, now};
  }
  ProgressSample& known = group.sightings_[{channel, rank}];
  if (known.answered < known.asked || known.asked >= since) return known;
  known.asked = now;
  ProgressSample sighting = known;
  const std::string question = pose_question(rank, group.key_, channel, now);
  lock.unlock();
  links_.send(rank, question, true);
  return sighting;
}

ProbeState NetControlPlane::ask_after(int rank, absl::Duration since) {
  std::unique_lock lock(mutex_);
  const Peer& peer = peers_[rank];
  // It has said all that it ever will.
  if (peer.presence != Presence::kPresent || peer.vanished) return {};
  if (peer.contact.answered < peer.asked || peer.asked >= since) return peer.contact;
  const std::string question = pose_question(rank, kNoGroup, kNoGroup, monotonic_now());
  const ProbeState contact = peer.contact;
  lock.unlock();
  links_.send(rank, question, true);
  return contact;
}

// The answer repeats all three, so the time is only ever read by this rank's clock.
std::string NetControlPlane::pose_question(int rank, uint64_t key, uint64_t channel,
                                           absl::Duration now) {
  Peer& peer = peers_[rank];
  peer.asked = std::max(peer.asked, now);
  peer.contact.silent_since = std::min(peer.contact.silent_since, now);
  return compose(Kind::kQuestion).put(key).put(channel).put(now).bytes();
}

void NetControlPlane::answer(int rank, Reader& question) {
  const auto key = question.get<uint64_t>();
  const auto channel = question.get<uint64_t>();
  PeerProgress own;
  absl::Status cause;
  {
    const std::lock_guard lock(mutex_);
    if (const auto group = groups_.find(key); group != groups_.end()) {
      own = group->second.own_[channel];
      cause = group->second.cause_;
    } else if (const uint64_t* started = find_by_key(departures_, key)) {
      own = {channel == key ? *started : 0, true, {}};
      if (const absl::Status* heard = find_by_key(failures_heard_, key)) cause = *heard;
    }
  }
  // The link may be newer than the failure.
  if (!cause.ok()) links_.send(rank, compose(Kind::kFailure).put(key).put(cause).bytes());
  Writer reply = compose(Kind::kAnswer);
  reply.put(key).put(channel).put(question.get<absl::Duration>());
  reply.put(local_.last_call(local_.rank()));
  put_report(reply, own);
  // First, since a rank that gives up a wait posts its plight before it takes the wait down.
  put_report(reply, local_.waits_of(local_.rank()));
  const std::lock_guard lock(plight_mutex_);
  put_report(reply, local_.plight_of(local_.rank()));
  links_.send(rank, reply.bytes());
}

void NetControlPlane::hear_answer(int rank, Reader& reader) {
  const auto key = reader.get<uint64_t>();
  const auto channel = reader.get<uint64_t>();
  const auto asked = reader.get<absl::Duration>();
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  peer.last_call = reader.get_string();
  peer.last_call_heard = monotonic_now();
  // Two threads' questions may have left in the other order.
  const absl::Duration latest = std::max(peer.contact.answered, asked);
  peer.contact = {latest, latest < peer.asked ? peer.last_call_heard : absl::InfiniteDuration()};
  PeerProgress standing = get_standing(reader, asked);
  peer.waits = get_waits(reader, size_, asked);
  peer.plight = get_plight(reader);
  const auto group = groups_.find(key);
  if (group == groups_.end()) return;
  if (standing.left) group->second.left_.insert(rank);
  ProgressSample& sighting = group->second.sightings_[{channel, rank}];
  sighting.standing = std::move(standing);
  sighting.answered = asked;
}

Presence NetControlPlane::presence(const GroupState& group, int rank) {
  const std::lock_guard lock(mutex_);
  if (group.left_.contains(rank)) return Presence::kLeft;
  const auto peer = peers_.find(rank);
  if (peer == peers_.end()) return Presence::kPresent;
  const bool only_vanished = peer->second.presence == Presence::kPresent && peer->second.vanished;
  return only_vanished ? Presence::kDied : peer->second.presence;
}

bool NetControlPlane::seen_to_die(int rank) {
  const std::lock_guard lock(mutex_);
  return peers_[rank].presence == Presence::kDied;
}

absl::Status NetControlPlane::own_trouble(int rank) {
  const std::lock_guard lock(mutex_);
  const auto peer = peers_.find(rank);
  return peer == peers_.end() ? absl::OkStatus() : peer->second.own_trouble;
}

void NetControlPlane::tell_plight(const ErrorReport& report) {
  Writer message = compose(Kind::kPlight);
  put_report(message, report);
  const std::lock_guard lock(plight_mutex_);
  links_.send_to_all(message.bytes());
}

std::string NetControlPlane::last_call(int rank) {
  const std::lock_guard lock(mutex_);
  const Peer& peer = peers_[rank];
  const bool heard = peer.last_call_heard != absl::ZeroDuration();
  const absl::Duration now = monotonic_now();
  const bool fresh =
      now - peer.last_call_heard < kFreshFor && now - peer.contact.silent_since < kProbeTimeout;
  if (!heard || fresh) return peer.last_call;
  return text(peer.last_call.empty() ? "none" : peer.last_call, " when it last answered");
}

WaitReport NetControlPlane::waits_of(int rank) {
  const std::lock_guard lock(mutex_);
  const Peer& peer = peers_[rank];
  return peer.waits != nullptr ? *peer.waits : WaitReport{};
}

ErrorReport NetControlPlane::plight_of(int rank) {
  const std::lock_guard lock(mutex_);
  const Peer& peer = peers_[rank];
  return peer.plight != nullptr ? *peer.plight : ErrorReport{};
}

std::string NetControlPlane::swap_addresses(GroupState& group, uint64_t channel, int rank,
                                            const std::string& own, const std::atomic<bool>& stop) {
  links_.send(rank, compose(Kind::kOffer).put(group.key_).put(channel).put(own).bytes());
  std::unique_lock lock(mutex_);
  offered_.wait(lock, [&] { return stop.load() || group.offers_.contains({channel, rank}); });
  return stop.load() ? "" : std::move(group.offers_.extract({channel, rank}).mapped());
}

void NetControlPlane::wake() {
  const std::lock_guard lock(mutex_);
  offered_.notify_all();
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
  if (!leaving_) return compose(Kind::kHeartbeat).put(local_.last_call(local_.rank())).bytes();
  Writer goodbye = compose(Kind::kGoodbye);
  put_report(goodbye, local_.plight_of(local_.rank()));
  for (const auto& [key, started] : departures_) goodbye.put(key).put(started);
  return goodbye.bytes();
}

void NetControlPlane::hear_goodbye(int rank, Reader& reader) {
  links_.drop(rank);
  const std::lock_guard lock(mutex_);
  Peer& peer = peers_[rank];
  peer.plight = get_plight(reader);
  while (!reader.rest().empty()) {
    const auto key = reader.get<uint64_t>();
    peer.farewell[key] = reader.get<uint64_t>();
  }
  if (peer.presence == Presence::kPresent) peer.presence = Presence::kLeft;
}

void NetControlPlane::on_message(int rank, std::string_view message) {
  Reader reader(message);
  switch (const auto kind = reader.get<Kind>()) {
    case Kind::kGoodbye:
      return hear_goodbye(rank, reader);
    case Kind::kLost: {
      const int lost = reader.get<int>();
      // A rank that has been given up sees the others hang up, and takes that for their deaths.
      if (const std::lock_guard lock(mutex_); peers_[rank].presence == Presence::kCutOff) return;
      return hear_of_loss(lost, reader.get<Presence>());
    }
    case Kind::kFailure: {
      const auto key = reader.get<uint64_t>();
      return hear_of_failure(key, reader.get_status());
    }
    case Kind::kQuestion:
      return answer(rank, reader);
    case Kind::kAnswer:
      return hear_answer(rank, reader);
    case Kind::kHeartbeat: {
      const std::lock_guard lock(mutex_);
      peers_[rank].last_call = reader.get_string();
      peers_[rank].last_call_heard = monotonic_now();
      return;
    }
    case Kind::kPlight: {
      const std::lock_guard lock(mutex_);
      peers_[rank].plight = get_plight(reader);
      return;
    }
    case Kind::kOffer:
    case Kind::kBallot: {
      const std::lock_guard lock(mutex_);
      GroupState* group = find_group(reader.get<uint64_t>());
      if (group == nullptr) return;
      if (kind == Kind::kBallot) {
        group->ballots_[rank] = {reader.get<Ballot::Stage>(), reader.get_string()};
        return local_.doorbell().ring();
      }
      const auto channel = reader.get<uint64_t>();
      group->offers_[{channel, rank}] = reader.get_string();
      return offered_.notify_all();
    }
  }
}

void NetControlPlane::on_loss(int rank, Loss loss, const absl::Status& error) {
  // The others hang up on hearing goodbye.
  if (const std::lock_guard lock(mutex_); leaving_) return;
  log(LogLevel::kInfo, rank_, text("lost the link to rank ", rank, ": ", error.message()));
  if (loss == Loss::kClosed) return hear_of_loss(rank, Presence::kDied);
  if (loss == Loss::kHungUp) hear_of_loss(rank_, Presence::kCutOff);
  if (loss == Loss::kSilent || loss == Loss::kHungUp) return hear_of_loss(rank, Presence::kCutOff);
  const std::lock_guard lock(mutex_);
  if (loss == Loss::kRefused) {
    peers_[rank].vanished = true;
  } else {
    peers_[rank].own_trouble = with_context(error, text("cannot link to rank ", rank));
  }
}

void NetControlPlane::hear_of_loss(int rank, Presence how) {
  if (rank < 0 || rank >= size_ || !is_lost(how)) return;
  bool passes_on = false;
  {
    const std::lock_guard lock(mutex_);
    given_up_ |= rank == rank_;
    if (rank == rank_) return;
    passes_on = !given_up_;
    if (given_up_) how = Presence::kCutOff;
    Presence& presence = peers_[rank].presence;
    if (presence != Presence::kPresent) return;
    presence = how;
  }
  if (passes_on) links_.send_to_all(compose(Kind::kLost).put(rank).put(how).bytes());
  // A rank that is cut off from some must not go on with the rest. A dead one's link is left to
  // deliver its last words.
  if (how == Presence::kCutOff) links_.drop(rank);
  local_.doorbell().ring();
}

}  // namespace funcol::detail::net
