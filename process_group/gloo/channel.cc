#include "gloo/channel.h"

#include <algorithm>
#include <condition_variable>
#include <new>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "base/deadline.h"
#include "base/status.h"
#include "gloo/patterns.h"

namespace funcol::detail::net {
namespace {

constexpr absl::Duration kFirstQuestion = absl::Milliseconds(10);
constexpr absl::Duration kLongestQuestionGap = absl::Milliseconds(250);
// A rank that has not answered for this long is taken not to have arrived.
constexpr absl::Duration kMuteLimit = absl::Milliseconds(200);
// Up to this size a rank asks all the others. Beyond it, it follows whom each is waiting for.
constexpr int kSmallGroup = 32;
// A rank that has finished may abort or exit while what it sent is still on its way.
constexpr absl::Duration kGraceAfterAbort = absl::Milliseconds(100);
constexpr absl::Duration kGraceAfterExit = absl::Milliseconds(400);
// A broken wire is usually the first sign of something else, which has this long to be reported.
constexpr absl::Duration kExplanationLimit = absl::Seconds(3);

class NetChannel final : public Channel {
 public:
  NetChannel(std::unique_ptr<Courier> courier, Grapevine& grapevine, Grapevine::Topic& topic,
             bool collective, Doorbell& bell)
      : courier_(std::move(courier)),
        crew_(courier_->crew()),
        grapevine_(grapevine),
        topic_(topic),
        collective_(collective),
        bell_(bell) {}
  ~NetChannel() override { NetChannel::stop(); }

  void start(Transfer& transfer) override {
    ++number_;
    if (collective_) grapevine_.note_started(topic_, number_);
    courier_->begin(transfer.fingerprint);
    moved_ = monotonic_now();
    failure_seen_.reset();
    exit_seen_.reset();
    running_.store(true);
    const absl::Status begun = grapevine_.workers().run([this, &transfer] { run(transfer); });
    if (begun.ok()) return;
    outcome_ = begun;
    running_.store(false);
  }

  Step advance() override {
    if (!trouble_.ok()) return Step::kFailed;
    const bool running = running_.load();
    if (!running && outcome_.ok()) return Step::kFinished;
    if (!running && courier_->disagreed()) return Step::kDisagreed;
    if (std::exchange(progress_, courier_->progress()) != progress_) {
      moved_ = monotonic_now();
      return Step::kAdvanced;
    }
    if (running) return Step::kBlocked;
    const bool explainable = courier_->holdup().unwired;
    return explainable && monotonic_now() < ended_ + kExplanationLimit ? Step::kBlocked
                                                                       : Step::kFailed;
  }

  absl::Status error() const override { return trouble_.ok() ? outcome_ : trouble_; }

  std::vector<int> missing() override {
    const Courier::Holdup holdup = courier_->holdup();
    if (collective_) grapevine_.note_blocked(topic_, holdup.ranks);
    const absl::Duration interval = asking_interval(monotonic_now() - moved_);
    if (holdup.ranks.empty() || interval == absl::InfiniteDuration()) return holdup.ranks;
    for (const int rank : holdup.ranks) {
      grapevine_.ask(&topic_, crew_.world_rank(rank), number_, interval);
      trouble_.Update(grapevine_.own_trouble(crew_.world_rank(rank)));
    }
    if (!collective_ || holdup.agreed) return holdup.ranks;
    std::vector<int> absent = find_absent(holdup.ranks, interval);
    return absent.empty() ? holdup.ranks : absent;
  }

  bool needs(int rank, Presence how) override {
    const Courier::Holdup holdup = courier_->holdup();
    if (holdup.ranks.empty()) return false;
    if (how == Presence::kCutOff) return true;
    const bool awaited = std::ranges::count(holdup.ranks, rank) > 0;
    if (awaited && (holdup.unwired || holdup.local)) return true;
    const int world_rank = crew_.world_rank(rank);
    if (how == Presence::kLeft && collective_) {
      const Standing standing =
          grapevine_.ask(&topic_, world_rank, number_, kFirstQuestion).standing;
      if (standing.left && standing.started < number_) return true;
    }
    // Once all have agreed, the ranks that wait for this one find it gone themselves.
    const bool likely = awaited || (!holdup.agreed && grapevine_.seen_to_die(world_rank));
    return how == Presence::kDied && likely && has_lasted(exit_seen_, kGraceAfterExit);
  }

  bool may_yet_finish() override {
    return running_.load() && !has_lasted(failure_seen_, kGraceAfterAbort);
  }

  void stop() override {
    if (running_.load()) courier_->interrupt();
    std::unique_lock lock(mutex_);
    stopped_.wait(lock, [&] { return !running_.load(); });
    courier_->close();
  }

 private:
  void run(Transfer& transfer) {
    absl::Status outcome;
    try {
      outcome = carry_out(*courier_, transfer);
      if (outcome.ok() || courier_->disagreed()) courier_->end(transfer);
    } catch (const std::bad_alloc&) {
      outcome = absl::ResourceExhaustedError("out of memory");
    }
    // The channel may be destroyed once the mutex is free.
    Doorbell& bell = bell_;
    {
      const std::lock_guard lock(mutex_);
      outcome_ = std::move(outcome);
      ended_ = monotonic_now();
      running_.store(false);
      stopped_.notify_all();
    }
    bell.ring();
  }

  // Whether the transfer has stood still for `limit` since something was first noticed.
  bool has_lasted(std::optional<absl::Duration>& noticed, absl::Duration limit) const {
    const absl::Duration now = monotonic_now();
    if (!noticed) noticed = now;
    return now - std::max(*noticed, moved_) >= limit;
  }

  // The ranks that have not begun this transfer. Those that it waits for may only be passing on
  // another's silence.
  std::vector<int> find_absent(std::vector<int> unasked, absl::Duration interval) {
    if (crew_.size() <= kSmallGroup) {
      unasked.resize(crew_.size());
      std::iota(unasked.begin(), unasked.end(), 0);
    }
    std::set<int> asked{crew_.rank()};
    std::vector<int> absent;
    while (!unasked.empty()) {
      const int rank = unasked.back();
      unasked.pop_back();
      if (rank < 0 || rank >= crew_.size() || !asked.insert(rank).second) continue;
      const Sighting seen = grapevine_.ask(&topic_, crew_.world_rank(rank), number_, interval);
      if (seen.standing.started >= number_) {
        unasked.insert(unasked.end(), seen.standing.blocked_on.begin(),
                       seen.standing.blocked_on.end());
      } else if (seen.about == number_ || seen.standing.left ||
                 (seen.unanswered && monotonic_now() - seen.asked > kMuteLimit)) {
        absent.push_back(rank);
      }
    }
    std::ranges::sort(absent);
    return absent;
  }

  std::unique_ptr<Courier> courier_;
  const Crew& crew_;
  Grapevine& grapevine_;
  Grapevine::Topic& topic_;
  bool collective_;
  Doorbell& bell_;

  uint64_t number_ = 0;
  uint64_t progress_ = 0;
  absl::Duration moved_;
  std::optional<absl::Duration> failure_seen_;
  std::optional<absl::Duration> exit_seen_;
  absl::Status trouble_;

  std::mutex mutex_;
  std::condition_variable stopped_;
  // Clearing it publishes the two below and the transfer's output. seq_cst, for the doorbell.
  std::atomic<bool> running_{false};
  absl::Status outcome_;
  absl::Duration ended_;
};

}  // namespace

std::unique_ptr<Channel> make_channel(std::unique_ptr<Courier> courier, Grapevine& grapevine,
                                      Grapevine::Topic& topic, bool collective, Doorbell& bell) {
  return std::make_unique<NetChannel>(std::move(courier), grapevine, topic, collective, bell);
}

absl::Duration asking_interval(absl::Duration waited) {
  if (waited < kFirstQuestion) return absl::InfiniteDuration();
  return std::clamp(waited / 8, kFirstQuestion, kLongestQuestionGap);
}

}  // namespace funcol::detail::net
