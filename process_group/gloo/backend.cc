#include "gloo/backend.h"

#include <numeric>
#include <utility>

#include "base/hash.h"
#include "base/status.h"
#include "gloo/channel.h"
#include "gloo/shrink_consensus.h"

namespace funcol::detail::net {
namespace {

// Whatever concerns only this host's members is left to their shared-memory group.
class NetMembership final : public Membership {
 public:
  NetMembership(NetControlPlane& control, Backend& host, absl::Span<const int> world_hosts,
                uint64_t key, Crew crew, std::unique_ptr<Membership> local)
      : control_(control),
        group_(control.join(key)),
        host_(host),
        world_hosts_(world_hosts),
        key_(key),
        crew_(std::move(crew)),
        local_(std::move(local)),
        consensus_(control, group_, crew_) {}
  ~NetMembership() override { control_.leave(group_); }

  std::string_view route() const override {
    return !spans_hosts() ? local_->route() : crew_.hosts() == crew_.size() ? "gloo" : "shm+gloo";
  }
  int host_of(int rank) const override { return crew_.host_of(rank); }

  absl::StatusOr<std::unique_ptr<Channel>> open_collectives() override {
    if (!spans_hosts()) return local_->open_collectives();
    std::unique_ptr<Channel> local;
    if (crew_.has_neighbours()) {
      FUNCOL_ASSIGN_OR_RETURN(local, local_->open_collectives());
    }
    return open(key_, crew_, std::move(local), true);
  }

  absl::StatusOr<std::unique_ptr<Channel>> open_pair(int sender, int receiver,
                                                     bool sending) override {
    if (crew_.host_of(sender) == crew_.host_of(receiver)) {
      return local_->open_pair(crew_.place_of(sender), crew_.place_of(receiver), sending);
    }
    return open(
        Hash(key_).add(sender).add(receiver).value(),
        {{crew_.world_rank(sender), crew_.world_rank(receiver)}, sending ? 0 : 1, world_hosts_},
        nullptr, false);
  }

  Presence presence(int rank) override {
    return crew_.is_neighbour(rank) ? local_->presence(crew_.place_of(rank))
                                    : control_.presence(group_, crew_.world_rank(rank));
  }

  void announce_failure(const absl::Status& cause) override {
    local_->announce_failure(cause);
    control_.announce_failure(group_, cause);
  }
  bool failure_announced() const override { return local_->failure_announced() || group_.failed(); }
  absl::Status announced_failure() const override {
    return local_->failure_announced() ? local_->announced_failure()
                                       : control_.announced_failure(group_);
  }

  void exclude(int rank) override { spans_hosts() ? consensus_.drop(rank) : local_->exclude(rank); }
  std::optional<std::vector<int>> survivors(const Deadline& deadline) override {
    return spans_hosts() ? consensus_.poll(deadline) : local_->survivors(deadline);
  }

 private:
  bool spans_hosts() const { return crew_.hosts() > 1; }

  std::unique_ptr<Channel> open(uint64_t key, Crew crew, std::unique_ptr<Channel> local,
                                bool collective) {
    return make_channel(
        std::make_unique<Courier>(control_, group_, key, std::move(crew), std::move(local), host_),
        control_, group_, collective, host_.doorbell());
  }

  NetControlPlane& control_;
  NetControlPlane::GroupState& group_;
  Backend& host_;
  absl::Span<const int> world_hosts_;
  uint64_t key_;
  Crew crew_;
  std::unique_ptr<Membership> local_;
  ShrinkConsensus consensus_;
};

std::vector<int> whole_world(size_t size) {
  std::vector<int> ranks(size);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

class NetBackend final : public Backend {
 public:
  NetBackend(uint64_t world_id, std::vector<int> hosts, std::unique_ptr<Backend> local,
             Links::Setup links)
      : world_id_(world_id),
        hosts_(std::move(hosts)),
        world_(whole_world(hosts_.size()), links.rank, hosts_),
        local_(std::move(local)),
        control_(std::move(links), *local_) {}

  absl::Status start(const Deadline& deadline) { return control_.start(deadline); }

  uint64_t world_id() const override { return world_id_; }
  int rank() const override { return world_.rank(); }
  int size() const override { return world_.size(); }
  Doorbell& doorbell() override { return local_->doorbell(); }
  // A rank with no neighbours waits only for its own workers, which need the core.
  bool oversubscribed() const override {
    return local_->oversubscribed() || !world_.has_neighbours();
  }

  absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t key, uint64_t parent,
                                                   absl::Span<const int> world_ranks,
                                                   int rank) override {
    Crew crew({world_ranks.begin(), world_ranks.end()}, rank, hosts_);
    std::vector<int> places;
    for (const int member : crew.neighbours()) {
      places.push_back(world_.place_of(world_ranks[member]));
    }
    FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Membership> local,
                            local_->join(key, parent, places, crew.place_of(rank)));
    return std::make_unique<NetMembership>(control_, *local_, hosts_, key, std::move(crew),
                                           std::move(local));
  }

  void note_call(const CallNote& note) override { local_->note_call(note); }
  std::string last_call(int world_rank) const override {
    return world_.is_neighbour(world_rank) ? local_->last_call(world_.place_of(world_rank))
                                           : control_.last_call(world_rank);
  }

  uint64_t failures() const override { return control_.failures(); }
  void post_waits(const WaitReport& report) override { local_->post_waits(report); }
  WaitReport waits_of(int world_rank) const override {
    return world_.is_neighbour(world_rank) ? local_->waits_of(world_.place_of(world_rank))
                                           : control_.waits_of(world_rank);
  }
  void post_plight(const ErrorReport& report) override {
    local_->post_plight(report);
    control_.tell_plight(report);
  }
  ErrorReport plight_of(int world_rank) const override {
    return world_.is_neighbour(world_rank) ? local_->plight_of(world_.place_of(world_rank))
                                           : control_.plight_of(world_rank);
  }
  ProbeState ask_after(int world_rank, absl::Duration since) override {
    return world_.is_neighbour(world_rank) ? ProbeState() : control_.ask_after(world_rank, since);
  }

 private:
  uint64_t world_id_;
  std::vector<int> hosts_;
  Crew world_;
  std::unique_ptr<Backend> local_;
  mutable NetControlPlane control_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> make_backend(uint64_t world_id, std::vector<int> hosts,
                                                      std::unique_ptr<Backend> local,
                                                      Links::Setup links,
                                                      const Deadline& deadline) {
  auto backend =
      std::make_unique<NetBackend>(world_id, std::move(hosts), std::move(local), std::move(links));
  FUNCOL_RETURN_IF_ERROR(backend->start(deadline));
  return backend;
}

}  // namespace funcol::detail::net
