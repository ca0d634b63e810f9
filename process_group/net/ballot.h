// What the members of a group tell each other while it shrinks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

namespace funcol::detail::net {

// One member's position. Ranks are ranks of the group.
struct Ballot {
  enum class Stage : uint8_t {
    kCalled,
    kSurveyed,   // It has heard from, or given up on, every other member.
    kProposed,   // It would go on without `outside`.
    kAccepted,   // It will go on without `outside`, or not at all.
    kWithdrawn,  // It has accepted nothing, and never will.
  };

  friend bool operator==(const Ballot&, const Ballot&) = default;

  // Pointers to all the sets of `ballot`, which may be const.
  template <class Self>
  static auto lists(Self& ballot) {
    return std::array{&ballot.dropped, &ballot.unreachable, &ballot.late, &ballot.outside,
                      &ballot.abstaining};
  }

  // Whether the member will not wait for `rank` to call.
  bool rules_out(int rank) const { return dropped.contains(rank) || late.contains(rank); }
  // Whether it names only ranks of a group of `size`.
  bool fits(int size) const {
    return std::ranges::all_of(lists(*this), [&](const std::set<int>* ranks) {
      return ranks->empty() || (*ranks->begin() >= 0 && *ranks->rbegin() < size);
    });
  }

  Stage stage = Stage::kCalled;
  // Ranks that no side may keep: they are excluded, gone or paused.
  std::set<int> dropped = {};
  // Ranks that this member cannot go on with, though others may: its link to them is lost, or it
  // had not heard from them by its deadline.
  std::set<int> unreachable = {};
  std::set<int> late = {};
  std::set<int> outside = {};
  // Ranks that can be on no other side, and so do not count towards the size of a majority.
  std::set<int> abstaining = {};
};

// The latest ballot of each other member, by its rank in the world. Until this rank calls shrink,
// the box answers for it: a rank that is ruled out before then withdraws, so that the others need
// no majority against a rank whose program is merely stuck.
class BallotBox {
 public:
  // These two return the ranks that must be told that this rank has withdrawn.
  std::vector<int> add(int sender, Ballot ballot, bool rules_this_rank_out) {
    const bool needs_answer = ballot.stage != Ballot::Stage::kWithdrawn;
    ballots_[sender] = std::move(ballot);
    changed_ = true;
    ruled_out_ |= rules_this_rank_out;
    if (state_ == State::kWithdrawn && needs_answer) return {sender};
    return withdraw_if_ruled_out();
  }
  // Until it joins the group, a rank may yet go on in another, and so cannot withdraw.
  std::vector<int> note_joined() {
    state_ = State::kJoined;
    return withdraw_if_ruled_out();
  }

  // All the ballots, if any has come since the last call.
  std::optional<std::map<int, Ballot>> read_if_changed() {
    return std::exchange(changed_, false) ? std::optional(ballots_) : std::nullopt;
  }
  // Whether `sender` is known to have called shrink. A withdrawal may come from its box.
  bool has_called(int sender) const {
    const auto found = ballots_.find(sender);
    return found != ballots_.end() && found->second.stage != Ballot::Stage::kWithdrawn;
  }
  // Returns false if this rank has withdrawn.
  bool note_called() {
    if (state_ != State::kWithdrawn) state_ = State::kCalled;
    return state_ == State::kCalled;
  }

 private:
  enum class State : uint8_t { kNotJoined, kJoined, kCalled, kWithdrawn };

  std::vector<int> withdraw_if_ruled_out() {
    if (state_ != State::kJoined || !ruled_out_) return {};
    state_ = State::kWithdrawn;
    std::vector<int> senders;
    senders.reserve(ballots_.size());
    for (const auto& [rank, ballot] : ballots_) senders.push_back(rank);
    return senders;
  }

  State state_ = State::kNotJoined;
  bool ruled_out_ = false;
  bool changed_ = false;
  std::map<int, Ballot> ballots_;
};

}  // namespace funcol::detail::net
