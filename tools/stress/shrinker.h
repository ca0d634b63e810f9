// The greedy search that shrinks both kinds of program, and the edits that they share.
#pragma once

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "stress/shrink.h"

namespace funcol::tools {

// Gives the length to try in place of a length. Never turns a positive length into zero.
using Shorten = absl::FunctionRef<int64_t(int64_t)>;

inline constexpr std::array<void (*)(Part&), 5> kPlainerTimings = {
    [](Part& part) { part.delay_us = 0; },
    [](Part& part) { part.lag = 0; },
    [](Part& part) { part.waiting = Waiting::kWait; },
    [](Part& part) { part.check_first = false; },
    [](Part& part) { part.same_stream = false; },
};

// Holds the smallest program that is known to fail. Every edit must take something away, so that
// shrinking comes to an end.
template <class AnyProgram>
class Shrinker {
 public:
  // `mend` puts right what an edit has left stale, and returns whether the program is valid.
  Shrinker(AnyProgram program, bool (*mend)(AnyProgram&), Rerun<AnyProgram> rerun)
      : program_(std::move(program)), mend_(mend), rerun_(rerun) {}

  const AnyProgram& program() const { return program_; }
  // True at first, and afterwards if an edit has been kept since the last call.
  bool worth_another_pass() { return std::exchange(changed_, false); }

  // Keeps the edit, and returns true, if the edited program differs, is valid and still fails.
  bool try_edit(absl::FunctionRef<void(AnyProgram&)> edit) {
    if (given_up_) return false;
    AnyProgram candidate = program_;
    edit(candidate);
    if (candidate == program_ || !mend_(candidate)) return false;
    const RerunResult outcome = rerun_(candidate);
    given_up_ = outcome == RerunResult::kGiveUp;
    if (outcome != RerunResult::kStillFails) return false;
    program_ = std::move(candidate);
    changed_ = true;
    return true;
  }

  // Repeats `edit` with ever gentler cuts, each for as long as the program still fails.
  void try_shortening(absl::FunctionRef<void(AnyProgram&, Shorten)> edit) {
    for (const int64_t sixty_fourths : {0, 32, 56, 63}) {
      const auto shorten = [sixty_fourths](int64_t length) {
        return std::max(length * sixty_fourths / 64, std::min<int64_t>(length, 1));
      };
      while (try_edit([&](AnyProgram& edited) { edit(edited, shorten); })) {
      }
    }
  }

  // Tries each edit on all ranks at once, and then rank by rank. `entries` returns a program's list
  // that has an entry for each rank.
  template <class Edits, class Entries>
  void try_on_ranks(const Edits& edits, Entries entries) {
    for (const auto edit : edits) {
      if (try_edit([&](AnyProgram& all) { std::ranges::for_each(entries(all), edit); })) continue;
      for (int rank = 0; rank < program_.mesh.size(); ++rank) {
        try_edit([&](AnyProgram& edited) { edit(entries(edited)[rank]); });
      }
    }
  }

 private:
  AnyProgram program_;
  bool (*mend_)(AnyProgram&);
  Rerun<AnyProgram> rerun_;
  bool changed_ = true;
  bool given_up_ = false;
};

// Drops some entries of a list, and gives each remaining entry its new index.
class Renumbering {
 public:
  Renumbering(size_t count, absl::FunctionRef<bool(int)> keep) {
    for (int old = 0; old < static_cast<int>(count); ++old) {
      numbers_.push_back(keep(old) ? kept_++ : -1);
    }
  }

  int kept() const { return kept_; }
  bool keeps(int old) const { return numbers_[old] >= 0; }
  // Negative for an entry that is gone.
  int operator()(int old) const { return numbers_[old]; }

  template <class T>
  void filter(std::vector<T>& values) const {
    for (int old = static_cast<int>(values.size()); old-- > 0;) {
      if (!keeps(old)) values.erase(values.begin() + old);
    }
  }

 private:
  std::vector<int> numbers_;
  int kept_ = 0;
};

// Leaves out the ranks at one coordinate of a mesh dim, and returns the other ranks' new numbers.
inline Renumbering drop_coordinate(MeshSpec& mesh, int dim, int coordinate) {
  Renumbering ranks(mesh.size(),
                    [&](int rank) { return mesh.coordinate(rank)[dim] != coordinate; });
  --mesh.shape[dim];
  std::erase_if(mesh.ranks, [&](int rank) { return !ranks.keeps(rank); });
  for (int& rank : mesh.ranks) rank = ranks(rank);
  return ranks;
}

// For a dim of size 1.
inline void drop_mesh_dim(MeshSpec& mesh, int dim) {
  mesh.names.erase(mesh.names.begin() + dim);
  mesh.shape.erase(mesh.shape.begin() + dim);
}

}  // namespace funcol::tools
