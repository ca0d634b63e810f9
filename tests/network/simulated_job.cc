#include "network/simulated_job.h"

#include <deque>
#include <numeric>
#include <string>

#include "net/failure_detector.h"
#include "net/shrink_consensus.h"

namespace funcol::test {

using detail::Presence;
using detail::ShrinkOutcome;
using detail::net::Ballot;
using detail::net::ShrinkConsensus;

struct SimulatedJob::Message {
  enum class Kind : uint8_t {
    kHeartbeat,
    kDetector,
    kBallot,
    kProbe,
    kLeftGroup,
    kGoodbye,
    kClose
  };

  Kind kind = Kind::kHeartbeat;
  std::string bytes = {};
  Ballot ballot = {};
};

// One end of a connection, as Links keeps it.
struct SimulatedJob::Link {
  // What is in flight is lost if its sender exits during a cut. What has arrived waits in the
  // kernel while its reader is paused.
  std::deque<Message> in_flight;
  std::deque<Message> arrived;
  bool works = false;
  bool ended = false;
  // The time for which this rank has run with no sign of the peer or its kernel.
  absl::Duration silence;
  absl::Duration spoke = -absl::InfiniteDuration();
};

class SimulatedJob::Rank final : private detail::net::Outbox, private ShrinkConsensus::Environment {
 public:
  Rank(SimulatedJob& job, int rank)
      : job_(job),
        rank_(rank),
        detector_(rank, job.size(), kHeartbeatLimit, *this),
        consensus_(rank, job.hosts_, kHeartbeatLimit, *this) {
    box_.note_joined();
    for (int distance = 1; distance < job.size(); distance *= 2) {
      links_[(rank + distance) % job.size()];
      links_[(rank - distance + job.size()) % job.size()];
    }
  }

  bool is_running() const { return !exited_ && !paused_; }
  bool is_shrinking() const { return is_running() && call_ && !outcome_; }
  const std::optional<ShrinkOutcome>& outcome() const { return outcome_; }
  const Ballot& ballot() const { return ballot_; }
  Presence presence(int rank) const { return detector_.presence(rank); }
  const detail::net::FailureDetector& detector() const { return detector_; }

  void set_paused(bool paused) { paused_ = paused; }
  void shrink(const Call& call) { call_ = call; }
  void exit(bool says_goodbye) {
    if (exited_) return;
    for (auto& [peer, link] : links_) {
      if (says_goodbye) post(peer, {Message::Kind::kGoodbye});
      if (!job_.has_path(rank_, peer)) link.in_flight.clear();
      if (!link.ended || link.in_flight.empty()) link.in_flight.push_back({Message::Kind::kClose});
    }
    exited_ = true;
  }

  // The kernel's part, which goes on while the rank is paused and after it has exited.
  void transmit() {
    for (auto& [peer, link] : links_) {
      while (!link.in_flight.empty() && job_.has_path(rank_, peer) && job_.random_() % 8 != 0) {
        job_.ranks_[peer]->links_[rank_].arrived.push_back(std::move(link.in_flight.front()));
        link.in_flight.pop_front();
      }
    }
  }

  void run() {
    if (!is_running()) return;
    detector_.note_running(job_.now_);
    for (auto& [peer, link] : links_) {
      while (!link.ended && !link.arrived.empty()) {
        receive(peer, link, link.arrived.front());
        link.arrived.pop_front();
      }
      if (!link.ended) look_after(peer, link);
    }
    if (is_shrinking()) poll();
  }

 private:
  bool has_left_group() const { return outcome_ && call_ && call_->then == Then::kLeavesGroup; }

  void receive(int peer, Link& link, const Message& message) {
    if (message.kind == Message::Kind::kClose) {
      link.ended = true;
      if (link.works) return detector_.on_closed(peer, job_.now_);
      return job_.ranks_[peer]->exited_ ? detector_.on_refused(peer, job_.now_)
                                        : detector_.on_unreachable(peer);
    }
    link.works = true;
    link.silence = absl::ZeroDuration();
    detector_.note_heard(peer, job_.now_);
    if (message.kind == Message::Kind::kGoodbye) {
      drop(peer);
      detector_.on_goodbye(peer);
    } else if (message.kind == Message::Kind::kDetector) {
      detail::net::Reader reader(message.bytes);
      detector_.on_message(peer, reader);
    } else if (message.kind == Message::Kind::kProbe) {
      if (has_left_group()) post(peer, {Message::Kind::kLeftGroup});
    } else if (message.kind == Message::Kind::kLeftGroup) {
      left_group_.insert(peer);
    } else if (message.kind == Message::Kind::kBallot && !has_left_group()) {
      for (const int member : box_.add(peer, message.ballot, message.ballot.rules_out(rank_))) {
        cast(member, {.stage = Ballot::Stage::kWithdrawn});
      }
    }
  }

  void look_after(int peer, Link& link) {
    constexpr int kHeartbeatsInLimit = 10;
    const absl::Duration period = kHeartbeatLimit / kHeartbeatsInLimit;
    link.silence += kStep;
    if (job_.now_ - link.spoke >= period) post(peer, {});
    if (job_.has_path(rank_, peer) && (!link.works || link.silence > 2 * period)) {
      if (!job_.ranks_[peer]->exited_) {
        link.silence = absl::ZeroDuration();
      } else {
        link.ended = !link.works;
        detector_.on_refused(peer, job_.now_);
      }
    }
    if (link.silence < kHeartbeatLimit - period) return;
    detector_.on_unreachable(peer);
    drop(peer);
  }

  void poll() {
    if (!call_) return;
    if (!called_at_) {
      for (const int rank : call_->exclude) consensus_.exclude(rank);
      called_at_ = job_.now_;
    }
    deadline_passed_ = job_.now_ - *called_at_ >= call_->timeout;
    outcome_ = consensus_.poll(job_.now_, deadline_passed_);
    const bool exits = call_->then == Then::kLeaves || call_->then == Then::kDies;
    if (outcome_ && exits) exit(call_->then == Then::kLeaves);
  }

  void post(int peer, Message message) {
    Link& link = links_[peer];
    if (link.ended) return;
    link.in_flight.push_back(std::move(message));
    link.spoke = job_.now_;
  }

  void send(int rank, const std::string& message) override {
    post(rank, {Message::Kind::kDetector, message});
  }
  void send_to_all(const std::string& message) override {
    for (const auto& [peer, link] : links_) send(peer, message);
  }
  void drop(int rank) override {
    Link& link = links_[rank];
    if (std::exchange(link.ended, true)) return;
    if (!job_.has_path(rank_, rank)) link.in_flight.clear();
    link.in_flight.push_back({Message::Kind::kClose});
  }

  bool note_called() override { return box_.note_called(); }
  ShrinkConsensus::Standing standing(int rank) override {
    const bool left = left_group_.contains(rank);
    if (!left && presence(rank) == Presence::kPresent) post(rank, {Message::Kind::kProbe});
    return {.presence = left ? Presence::kLeft : presence(rank),
            .exited = detector_.gone_without_parting(rank),
            .left_group = left && !detector_.has_parted(rank)};
  }
  std::optional<std::map<int, Ballot>> changed_ballots() override { return box_.read_if_changed(); }
  void cast(int rank, const Ballot& ballot) override {
    ballot_ = ballot;
    post(rank, {.kind = Message::Kind::kBallot, .ballot = ballot});
  }
  void exclude_on_host(int rank) override { job_.stays_on_host_.try_emplace(rank, false); }
  std::optional<std::vector<int>> survivors_on_host() override {
    std::vector<int> staying;
    if (!job_.stays_on_host_.try_emplace(rank_, true).first->second) return staying;
    for (int rank = 0; rank < job_.size(); ++rank) {
      if (job_.hosts_[rank] != job_.hosts_[rank_]) continue;
      if (deadline_passed_ || job_.ranks_[rank]->exited_) exclude_on_host(rank);
      if (!job_.stays_on_host_.contains(rank)) return std::nullopt;
      if (job_.stays_on_host_[rank]) staying.push_back(rank);
    }
    return staying;
  }
  void announce_parting(const std::vector<int>& ranks) override {
    detector_.announce_parting(ranks);
  }
  bool partings_are_known() override { return detector_.partings_are_known(job_.now_); }

  SimulatedJob& job_;
  int rank_;
  bool paused_ = false;
  bool exited_ = false;
  std::map<int, Link> links_;
  detail::net::FailureDetector detector_;
  detail::net::BallotBox box_;
  ShrinkConsensus consensus_;
  Ballot ballot_;
  // The ranks that have answered that they left the group.
  std::set<int> left_group_;
  std::optional<Call> call_;
  std::optional<absl::Duration> called_at_;
  bool deadline_passed_ = false;
  std::optional<ShrinkOutcome> outcome_;
};

SimulatedJob::SimulatedJob(std::vector<int> hosts, unsigned seed)
    : hosts_(std::move(hosts)), random_(seed) {
  for (int rank = 0; rank < size(); ++rank) ranks_.push_back(std::make_unique<Rank>(*this, rank));
  run_for(absl::Seconds(1));
}

SimulatedJob::~SimulatedJob() = default;

void SimulatedJob::kill(int rank) { ranks_[rank]->exit(false); }
void SimulatedJob::leave(int rank) { ranks_[rank]->exit(true); }
void SimulatedJob::pause(int rank) { ranks_[rank]->set_paused(true); }
void SimulatedJob::resume(int rank) { ranks_[rank]->set_paused(false); }
void SimulatedJob::shrink(int rank, const Call& call) { ranks_[rank]->shrink(call); }

void SimulatedJob::step() {
  now_ += kStep;
  for (const auto& rank : ranks_) rank->transmit();
  for (const auto& rank : ranks_) rank->run();
}

void SimulatedJob::run_for(absl::Duration time) {
  for (const absl::Duration end = now_ + time; now_ < end;) step();
}

bool SimulatedJob::settle(absl::Duration limit) {
  for (const absl::Duration end = now_ + limit; now_ < end; step()) {
    if (std::ranges::none_of(ranks_, &Rank::is_shrinking)) return true;
  }
  return false;
}

const std::optional<ShrinkOutcome>& SimulatedJob::outcome(int rank) const {
  return ranks_[rank]->outcome();
}

const Ballot& SimulatedJob::ballot(int rank) const { return ranks_[rank]->ballot(); }

Presence SimulatedJob::presence(int observer, int rank) const {
  return ranks_[observer]->presence(rank);
}

std::vector<int> SimulatedJob::far_side(int observer, int lost) const {
  std::vector<int> everyone(size());
  std::iota(everyone.begin(), everyone.end(), 0);
  return ranks_[observer]->detector().far_side({lost}, {everyone, observer, hosts_}, now_);
}

}  // namespace funcol::test
