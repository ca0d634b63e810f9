// Each size at which the backend changes its method, with ranks that choose differently.
#include <set>
#include <vector>

#include "pretended_cores.h"
#include "shm/tuning.h"
#include "support/catch.h"
#include "support/every_collective.h"

namespace funcol::test {
namespace {

namespace shm = detail::shm;

enum class Lender { kNone, kAll, kOddRanks };

Tensor input_of(const Array& array, int rank, Lender lender) {
  const bool borrows = lender == Lender::kAll || (lender == Lender::kOddRanks && rank % 2 == 1);
  return borrows ? borrowed(array) : owned(array);
}

// The divisible shapes that are nearest to `bytes`: at most that, and over it.
std::vector<Shape> shapes_around(int64_t bytes, int ranks) {
  const int64_t columns = bytes / 4 / ranks / ranks * ranks;
  return {{ranks, columns}, {ranks, columns + ranks}};
}

// Where some collective changes its method, in bytes of input.
std::set<int64_t> input_limits(int ranks) {
  std::set<int64_t> limits = {detail::kLargestPrivateBytes,
                              shm::longest_piece_from_all(ranks, false),
                              shm::longest_piece_from_all(ranks, true)};
  for (const int64_t sent :
       {shm::kInlineAliasedBytes, shm::kInlineSharedBytes, shm::kInlinePrivateBytes}) {
    // A rank does not send its own piece of an input that is cut.
    limits.insert({sent, sent * ranks / (ranks - 1)});
  }
  return limits;
}

TEST_CASE("Every collective is right on both sides of each change of method") {
  const Cores cores = GENERATE(Cores::kOneEach, Cores::kOneForAll, Cores::kTwoRanksShareOne);
  const int ranks = cores == Cores::kOneEach ? GENERATE(2, 3) : 3;
  on_pretended_cores(cores, ranks, [ranks](const ProcessGroup& world) {
    for (const int64_t limit : input_limits(ranks)) {
      for (const Shape& shape : shapes_around(limit, ranks)) {
        const std::vector<Array> all = patterns(ranks, shape);
        for (const Lender lender : {Lender::kNone, Lender::kAll, Lender::kOddRanks}) {
          check_every_collective({world, all, input_of(all[world.rank()], world.rank(), lender)});
        }
      }
    }
  });
}

TEST_CASE("Every collective is right where results are shared, and receivers help the sender") {
  const int ranks = GENERATE(2, 3);
  const Lender lender = GENERATE(Lender::kNone, Lender::kAll, Lender::kOddRanks);
  const std::vector<Array> all =
      patterns(ranks, shapes_around(2 * shm::kOfferedBytes, ranks).back());
  REQUIRE(shm::shares_gather(2 * shm::kOfferedBytes * ranks, ranks));
  on_pretended_cores(Cores::kOneEach, ranks, [&](const ProcessGroup& world) {
    check_every_collective({world, all, input_of(all[world.rank()], world.rank(), lender)});
  });
}

TEST_CASE("Private terms are reduced rightly when they go round the stages more than once") {
  const int ranks = GENERATE(2, 3);
  const Lender lender = GENERATE(Lender::kAll, Lender::kOddRanks);
  const std::vector<Array> all =
      patterns(ranks, shapes_around((shm::kStages + 1) * shm::kStageBytes, ranks).back());
  on_pretended_cores(Cores::kOneEach, ranks, [&](const ProcessGroup& world) {
    check_reductions({world, all, input_of(all[world.rank()], world.rank(), lender)});
  });
}

TEST_CASE("Every collective is right where it writes past the cache", "[.large]") {
  const int ranks = GENERATE(2, 3);
  // On two ranks, the pieces of a scatter or a reduce-scatter are large enough too.
  const std::vector<Array> all = patterns(
      ranks, shapes_around(shm::kStreamingBytes * (ranks == 2 ? 17 : 9) / 8, ranks).back());
  on_pretended_cores(Cores::kOneEach, ranks, [&](const ProcessGroup& world) {
    for (const Lender lender : {Lender::kNone, Lender::kAll, Lender::kOddRanks}) {
      check_every_collective({world, all, input_of(all[world.rank()], world.rank(), lender)});
    }
  });
}

}  // namespace
}  // namespace funcol::test
