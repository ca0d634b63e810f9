#pragma once

#include <absl/types/span.h>

#include <map>
#include <vector>

namespace funcol::detail::net {

// A channel's ranks, by host. Hosts are numbered in the order of their first ranks.
class Crew {
 public:
  // `world_hosts` has the host of each rank of the world.
  Crew(std::vector<int> world_ranks, int rank, absl::Span<const int> world_hosts)
      : world_ranks_(std::move(world_ranks)), rank_(rank) {
    std::map<int, int> numbers;
    for (int member = 0; member < size(); ++member) {
      const int host =
          numbers.try_emplace(world_hosts[world_ranks_[member]], numbers.size()).first->second;
      hosts_.resize(numbers.size());
      seats_.push_back({host, static_cast<int>(hosts_[host].size())});
      hosts_[host].push_back(member);
    }
  }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(world_ranks_.size()); }
  int world_rank(int member) const { return world_ranks_[member]; }
  // The rank that many places before this one, round a ring.
  int behind(int places) const { return (rank_ - places + size()) % size(); }

  int hosts() const { return static_cast<int>(hosts_.size()); }
  int host_of(int member) const { return seats_[member].host; }
  // Among the ranks of its host.
  int place_of(int member) const { return seats_[member].place; }
  const std::vector<int>& on_host(int host) const { return hosts_[host]; }

  int own_host() const { return host_of(rank_); }
  // This rank too.
  const std::vector<int>& neighbours() const { return hosts_[own_host()]; }
  bool has_neighbours() const { return neighbours().size() > 1; }
  bool is_neighbour(int member) const { return host_of(member) == own_host(); }

  // The rank of `host` through which all of that host's traffic with `member` passes. On the
  // member's own host that is the member itself.
  int carrier(int host, int member) const {
    return hosts_[host][place_of(member) % hosts_[host].size()];
  }

 private:
  struct Seat {
    int host;
    int place;
  };

  std::vector<int> world_ranks_;
  int rank_;
  std::vector<Seat> seats_;
  std::vector<std::vector<int>> hosts_;
};

}  // namespace funcol::detail::net
