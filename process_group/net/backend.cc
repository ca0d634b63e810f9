#include "net/backend.h"

#include <utility>

#include "base/hash.h"
#include "base/status.h"
#include "bootstrap/bootstrap.h"
#include "net/channel.h"
#include "net/group_shrink.h"

namespace funcol::detail::net {
namespace {

std::string_view route_of(const Topology& topology, const Membership& local) {
  return topology.hosts() == 1                 ? local.route()
         : topology.hosts() == topology.size() ? "net"
                                               : "shm+net";
}

// Whatever concerns only this host's members is left to their shared-memory group.
class NetMembership final : public Membership {
 public:
  NetMembership(NetControlPlane& control, DataPlane& data, absl::Span<const int> world_hosts,
                uint64_t key, Topology topology, std::unique_ptr<Membership> local)
      : Membership(route_of(topology, *local), topology.host_of_each()),
        control_(control),
        data_(data),
        world_hosts_(world_hosts),
        key_(key),
        topology_(std::move(topology)),
        group_(control.join(key, topology_)),
        local_(std::move(local)),
        shrink_(control, group_, topology_, *local_) {}
  ~NetMembership() override {
    control_.leave(group_);
    if (spans_hosts()) retire_connections(data_, key_);
  }

  absl::StatusOr<std::unique_ptr<Channel>> open_collectives() override {
    if (!spans_hosts()) return local_->open_collectives();
    std::unique_ptr<Channel> local;
    if (topology_.shares_host()) {
      FUNCOL_ASSIGN_OR_RETURN(local, local_->open_collectives());
    }
    return make_channel(data_, control_, group_, key_, topology_, std::move(local));
  }

  absl::StatusOr<std::unique_ptr<Channel>> open_pair(int sender, int receiver,
                                                     bool sending) override {
    if (topology_.host_of(sender) == topology_.host_of(receiver)) {
      return local_->open_pair(topology_.local_rank(sender), topology_.local_rank(receiver),
                               sending);
    }
    return make_channel(data_, control_, group_, Hash(key_).add(sender).add(receiver).value(),
                        {{topology_.world_rank(sender), topology_.world_rank(receiver)},
                         sending ? 0 : 1,
                         world_hosts_},
                        nullptr);
  }

  Presence presence(int rank) override {
    return topology_.is_local(rank) ? local_->presence(topology_.local_rank(rank))
                                    : control_.presence(group_, topology_.world_rank(rank));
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

  void exclude(int rank) override { spans_hosts() ? shrink_.exclude(rank) : local_->exclude(rank); }
  std::optional<ShrinkOutcome> survivors(const Deadline& deadline) override {
    return spans_hosts() ? shrink_.poll(deadline) : local_->survivors(deadline);
  }

 private:
  bool spans_hosts() const { return topology_.hosts() > 1; }

  NetControlPlane& control_;
  DataPlane& data_;
  absl::Span<const int> world_hosts_;
  uint64_t key_;
  Topology topology_;
  NetControlPlane::GroupState& group_;
  std::unique_ptr<Membership> local_;
  GroupShrink shrink_;
};

class NetBackend final : public Backend {
 public:
  NetBackend(BackendSetup setup, Topology world, std::unique_ptr<SocketWatcher> watcher)
      : Backend(setup.world_id, world.rank(), world.size(),
                setup.oversubscribed || setup.local->oversubscribed(), setup.local->doorbell()),
        hosts_(std::move(setup.hosts)),
        world_(std::move(world)),
        local_(std::move(setup.local)),
        data_(std::move(setup.data), std::move(watcher)),
        control_(std::move(setup.links), world_, *local_) {}

  NetControlPlane& control() override { return control_; }
  void note_spin() override { local_->note_spin(); }
  bool prepare_to_sleep() override { return data_.prepare_to_sleep(); }
  std::string describe_network() const override { return describe(data_.endpoint().provider()); }

  absl::StatusOr<std::unique_ptr<Membership>> join(uint64_t key, uint64_t parent,
                                                   absl::Span<const int> world_ranks,
                                                   int rank) override {
    Topology topology({world_ranks.begin(), world_ranks.end()}, rank, hosts_);
    std::vector<int> places;
    for (const int member : topology.local_ranks()) {
      places.push_back(world_.local_rank(world_ranks[member]));
    }
    FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<Membership> local,
                            local_->join(key, parent, places, topology.local_rank(rank)));
    return std::make_unique<NetMembership>(control_, data_, hosts_, key, std::move(topology),
                                           std::move(local));
  }

 private:
  std::vector<int> hosts_;
  Topology world_;
  std::unique_ptr<Backend> local_;
  DataPlane data_;
  NetControlPlane control_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> make_backend(BackendSetup setup,
                                                      const Deadline& deadline) {
  const int rank = setup.data->rank();
  Topology world(all_ranks(setup.hosts.size()), rank, setup.hosts);
  FUNCOL_ASSIGN_OR_RETURN(std::unique_ptr<SocketWatcher> watcher,
                          own_step(rank, SocketWatcher::start(setup.local->doorbell())));
  auto backend =
      std::make_unique<NetBackend>(std::move(setup), std::move(world), std::move(watcher));
  FUNCOL_RETURN_IF_ERROR(backend->control().start(deadline));
  return backend;
}

}  // namespace funcol::detail::net
