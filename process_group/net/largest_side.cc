#include "net/largest_side.h"

#include <algorithm>
#include <iterator>

namespace funcol::detail::net {
namespace {

// Branch and bound. A host is kept before it is left out, so the first best side is the lowest.
class SideSearch {
 public:
  SideSearch(const std::vector<int>& ranks, const std::set<std::pair<int, int>>& cuts, int own)
      : ranks_(ranks), higher_rivals_(ranks.size()), bars_(ranks.size()) {
    for (const int count : ranks) attainable_ += count;
    for (const auto& [lower, higher] : cuts) {
      if (lower == own || higher == own) {
        bar(lower == own ? higher : lower);
      } else {
        higher_rivals_[lower].push_back(higher);
      }
    }
  }

  std::vector<bool> run() {
    search(0);
    return best_;
  }

 private:
  static constexpr int kMostBranches = 1 << 14;

  void bar(int host) {
    if (bars_[host]++ == 0) attainable_ -= ranks_[host];
  }
  void admit(int host) {
    if (--bars_[host] == 0) attainable_ += ranks_[host];
  }
  bool is_contested(int host) const {
    const auto is_open = [&](int rival) { return bars_[rival] == 0; };
    return is_open(host) && std::ranges::any_of(higher_rivals_[host], is_open);
  }

  // The hosts below `host` are settled.
  void search(int host) {
    if (attainable_ <= best_ranks_) return;
    while (host < std::ssize(ranks_) && !is_contested(host)) ++host;
    if (host == std::ssize(ranks_)) {
      best_ranks_ = attainable_;
      best_.clear();
      for (const int bars : bars_) best_.push_back(bars == 0);
      return;
    }
    for (const int rival : higher_rivals_[host]) bar(rival);
    search(host + 1);
    for (const int rival : higher_rivals_[host]) admit(rival);
    if (++branches_ > kMostBranches) return;
    bar(host);
    search(host + 1);
    admit(host);
  }

  const std::vector<int>& ranks_;
  std::vector<std::vector<int>> higher_rivals_;
  // For each host, how many reasons there are to leave it out.
  std::vector<int> bars_;
  int attainable_ = 0;
  int branches_ = 0;
  std::vector<bool> best_;
  int best_ranks_ = -1;
};

}  // namespace

std::vector<bool> largest_side(const std::vector<int>& ranks,
                               const std::set<std::pair<int, int>>& cuts, int own) {
  return SideSearch(ranks, cuts, own).run();
}

}  // namespace funcol::detail::net
