#pragma once

#include <set>
#include <utility>
#include <vector>

namespace funcol::detail::net {

// Chooses the hosts that go on after a cut: those with the most ranks that include `own` and have
// no cut path between any two. Of equal sides it takes the one with the lowest hosts. Every host of
// the best side of all therefore chooses that side, even if it knows nothing of the paths between
// hosts that it cannot reach.
//
// `ranks` has each host's number of ranks, and each of `cuts` has its lower host first. The search
// is exact unless there are over a dozen unrelated cuts. Returns whether each host is kept.
std::vector<bool> largest_side(const std::vector<int>& ranks,
                               const std::set<std::pair<int, int>>& cuts, int own);

}  // namespace funcol::detail::net
