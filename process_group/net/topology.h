#pragma once

#include <absl/types/span.h>

#include <map>
#include <vector>

namespace funcol::detail::net {

// A channel's ranks, by host. Hosts are numbered in the order of their first ranks.
class Topology {
 public:
  // `world_hosts` has the host of each rank of the world.
  Topology(std::vector<int> world_ranks, int rank, absl::Span<const int> world_hosts)
      : world_ranks_(std::move(world_ranks)), rank_(rank) {
    std::map<int, int> numbers;
    for (int member = 0; member < size(); ++member) {
      const int host =
          numbers.try_emplace(world_hosts[world_ranks_[member]], numbers.size()).first->second;
      hosts_.resize(numbers.size());
      locations_.push_back({host, static_cast<int>(hosts_[host].size())});
      hosts_[host].push_back(member);
    }
    for (const std::vector<int>& ranks : hosts_) {
      ranks_before_.push_back(ranks_before_.back() + static_cast<int>(ranks.size()));
    }
  }

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(world_ranks_.size()); }
  int world_rank(int member) const { return world_ranks_[member]; }
  // The rank that many places before this one, round a ring.
  int behind(int places) const { return (rank_ - places + size()) % size(); }

  int hosts() const { return static_cast<int>(hosts_.size()); }
  int host_of(int member) const { return locations_[member].host; }
  std::vector<int> host_of_each() const {
    std::vector<int> numbers(size());
    for (int member = 0; member < size(); ++member) numbers[member] = host_of(member);
    return numbers;
  }
  // Among the ranks of its host.
  int local_rank(int member) const { return locations_[member].local_rank; }
  const std::vector<int>& on_host(int host) const { return hosts_[host]; }
  // The rank that speaks for a host.
  int leader_of(int host) const { return hosts_[host].front(); }
  // How many ranks there are on `count` hosts from `first` on, round a ring.
  int ranks_on(int first, int count) const {
    const int end = first + count;
    return (end > hosts() ? size() + ranks_before_[end - hosts()] : ranks_before_[end]) -
           ranks_before_[first];
  }

  int own_host() const { return host_of(rank_); }
  // This rank too.
  const std::vector<int>& local_ranks() const { return hosts_[own_host()]; }
  bool shares_host() const { return local_ranks().size() > 1; }
  bool is_local(int member) const { return host_of(member) == own_host(); }

  // The rank of `host` through which all of that host's traffic with `member` passes. On the
  // member's own host that is the member itself.
  int carrier(int host, int member) const {
    return hosts_[host][local_rank(member) % hosts_[host].size()];
  }

 private:
  struct Location {
    int host;
    int local_rank;
  };

  std::vector<int> world_ranks_;
  int rank_;
  std::vector<Location> locations_;
  std::vector<std::vector<int>> hosts_;
  std::vector<int> ranks_before_ = {0};
};

}  // namespace funcol::detail::net
