#include "runtime/batch_check.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "support/catch.h"

namespace funcol::test {
namespace {

using detail::BatchCheck;

// Runs the ranks' checks against each other, as a channel would.
class BatchRig {
 public:
  static constexpr int kRanks = 3;

  // Gives the rank its next calls, up to `count` in all. Rank 1 differs from call `odd` on.
  void make_calls(int rank, int count, int odd) {
    for (; made_[rank] < count; ++made_[rank]) {
      checks_[rank].add(rank == 1 && made_[rank] >= odd && made_[rank] % 3 == odd % 3 ? 8 : 7);
    }
  }

  // Checks until a rank has no call left. Returns the first call that differs, if any.
  std::optional<int> run() {
    while (std::ranges::none_of(checks_, &BatchCheck::empty)) {
      for (int rank = 0; rank < kRanks; ++rank) checks_[rank].begin(transfers_[rank]);
      BatchCheck::Next next = round();
      while (next == BatchCheck::Next::kTransfer) next = round();
      if (next == BatchCheck::Next::kFirstDiffers) return agreed;
      const size_t count = checks_[0].agreed();
      agreed += static_cast<int>(count);
      for (BatchCheck& check : checks_) {
        REQUIRE(check.agreed() == count);
        while (check.agreed() > 0) check.pop();
      }
    }
    return std::nullopt;
  }

  int agreed = 0;
  int rounds = 0;

 private:
  BatchCheck::Next round() {
    ++rounds;
    const bool matched = std::ranges::all_of(transfers_, [&](const detail::Transfer& transfer) {
      return transfer.fingerprint == transfers_[0].fingerprint;
    });
    if (matched && transfers_[0].pattern == detail::Pattern::kAllReduce) reduce();
    const BatchCheck::Next next = checks_[0].resume(transfers_[0], matched);
    for (int rank = 1; rank < kRanks; ++rank) {
      REQUIRE(checks_[rank].resume(transfers_[rank], matched) == next);
    }
    return next;
  }

  void reduce() {
    std::vector<uint64_t> least(transfers_[0].piece_bytes / sizeof(uint64_t), UINT64_MAX);
    for (const detail::Transfer& transfer : transfers_) {
      const auto* terms = reinterpret_cast<const uint64_t*>(transfer.input.views()[0].base);
      std::transform(least.begin(), least.end(), terms, least.begin(), std::ranges::min);
    }
    for (const detail::Transfer& transfer : transfers_) {
      std::memcpy(transfer.result_data, least.data(), transfer.piece_bytes);
    }
  }

  std::array<BatchCheck, kRanks> checks_;
  std::array<detail::Transfer, kRanks> transfers_;
  std::array<int, kRanks> made_{};
};

}  // namespace

TEST_CASE("a batch takes one round, or two if the ranks have made different numbers of calls") {
  BatchRig rig;
  for (int rank = 0; rank < BatchRig::kRanks; ++rank) rig.make_calls(rank, 1000, INT32_MAX);
  CHECK(!rig.run());
  CHECK((rig.agreed == 1000 && rig.rounds == 1));
  for (int rank = 0; rank < BatchRig::kRanks; ++rank) rig.make_calls(rank, 1500 - rank, INT32_MAX);
  CHECK(!rig.run());
  CHECK((rig.agreed == 1498 && rig.rounds == 3));
}

TEST_CASE("halving finds the first call of a batch that differs") {
  const int lead = GENERATE(0, 5);
  for (int count = 1; count <= 64; ++count) {
    for (int odd = 0; odd < count; ++odd) {
      CAPTURE(lead, count, odd);
      BatchRig rig;
      for (int rank = 0; rank < BatchRig::kRanks; ++rank) {
        rig.make_calls(rank, count + rank * lead, odd);
      }
      REQUIRE(rig.run() == odd);
      REQUIRE(rig.rounds <= 9);
    }
  }
}

}  // namespace funcol::test
