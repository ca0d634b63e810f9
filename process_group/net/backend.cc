#include "net/backend.h"

#include <numeric>
#include <utility>

#include "base/hash.h"
#include "base/status.h"
#include "net/channel.h"
#include "net/shrink_consensus.h"

namespace funcol::detail::net {
namespace {

std::string_view route_of(const Crew& crew, const Membership& local) {
  return crew.hosts() == 1 ? local.route() : crew.hosts() == crew.size() ? "net" : "shm+net";
}

std::vector<int> hosts_of(const Crew& crew) {
  std::vector<int> hosts(crew.size());
  for (int member = 0; member < crew.size(); ++member) hosts[member] = crew.host_of(member);
  return hosts;
}

// Whatever concerns only this host's members is left to their shared-memory group.
class NetMembership final : public Membership {
 public:
  NetMembership(NetControlPlane& control, Backend& host, absl::Span<const int> world_hosts,
                uint64_t key, Crew crew, std::unique_ptr<Membership> local)
      : Membership(route_of(crew, *local), hosts_of(crew)),
        control_(control),
        group_(control.join(key)),
        host_(host),
        world_hosts_(world_hosts),
        key_(key),
        crew_(std::move(crew)),
        local_(std::move(local)),
        consensus_(control, group_, crew_) {}
  ~NetMembership() override { control_.leave(group_); }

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
    control_.announce_failure(key_, cause);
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

class NetBackend final : public Backend {
 public:
  NetBackend(uint64_t world_id, std::vector<int> hosts, Crew world, std::unique_ptr<Backend> local,
             Links::Setup links)
      // A rank with no neighbours waits only for its own workers, which need the core.
      : Backend(world_id, world.rank(), world.size(),
                local->oversubscribed() || !world.has_neighbours(), local->doorbell()),
        hosts_(std::move(hosts)),
        world_(std::move(world)),
        local_(std::move(local)),
        control_(std::move(links), world_, *local_) {}

  NetControlPlane& control() override { return control_; }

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

 private:
  std::vector<int> hosts_;
  Crew world_;
  std::unique_ptr<Backend> local_;
  NetControlPlane control_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> make_backend(uint64_t world_id, std::vector<int> hosts,
                                                      std::unique_ptr<Backend> local,
                                                      Links::Setup links,
                                                      const Deadline& deadline) {
  std::vector<int> everyone(hosts.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  Crew world(std::move(everyone), links.rank, hosts);
  auto backend = std::make_unique<NetBackend>(world_id, std::move(hosts), std::move(world),
                                              std::move(local), std::move(links));
  FUNCOL_RETURN_IF_ERROR(backend->control().start(deadline));
  return backend;
}

}  // namespace funcol::detail::net
