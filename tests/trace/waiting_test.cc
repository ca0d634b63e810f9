// Which ranks the waiting is charged to, and which are named as slow.
#include <cmath>
#include <functional>
#include <random>

#include "judged_job.h"

namespace funcol::test {
namespace {

// A rank's time for a step.
using Work = std::function<int64_t(int rank, int step)>;

// 10 ms and up to 1 ms of noise, plus the slow ranks' extra milliseconds.
Work noisy_work(const std::map<int, int>& extra = {}, unsigned seed = 1) {
  return [extra, random = std::mt19937(seed)](int rank, int /*step*/) mutable -> int64_t {
    return (10 + (extra.contains(rank) ? extra.at(rank) : 0)) * kMillisecond +
           random() % kMillisecond;
  };
}

const flight::RankLateness& row_of(const Judged& judged, int rank) {
  return *std::ranges::find(judged.lateness.ranks, rank, &flight::RankLateness::rank);
}

// `slow` is given worst first.
void check_slow(const Judged& judged, Ranks slow, double least_share = 0.9) {
  INFO(judged.text);
  double share = 0;
  for (size_t place = 0; place < slow.size(); ++place) {
    CHECK(judged.lateness.ranks[place].rank == slow[place]);
    share += row_of(judged, slow[place]).share;
  }
  if (!slow.empty()) CHECK(share >= least_share);
  std::ranges::sort(slow);
  CHECK(judged.lateness.slow_ranks() == slow);
}

// Every rank computes for `between` from its calls on "tp" to the one on "dp".
MadeJob mesh_job(int dp, int tp, int steps, const Work& work, int64_t between = 0) {
  MadeJob job = MadeJob::mesh(dp, tp);
  BlockingRun run(job);
  for (int step = 0; step < steps; ++step) {
    for (int rank = 0; rank < dp * tp; ++rank) run.compute(rank, work(rank, step));
    for (int layer = 0; layer < 3; ++layer) run.step("tp");
    for (int rank = 0; rank < dp * tp; ++rank) run.compute(rank, between);
    run.step("dp");
  }
  return job;
}

// Stages that receive, compute and send with blocking calls. After `depth` microbatches they run
// as many backwards, and meet in a collective.
MadeJob pipeline_job(int stages, int rounds, int depth, const Work& work) {
  MadeJob job = MadeJob::flat(stages);
  std::vector<int64_t> now(stages);
  const auto pass_on = [&](int from, int to) {
    const int64_t end = std::max(now[from], now[to]) + 10;
    for (const int rank : {from, to}) {
      job.call(rank, "world",
               {.called = std::exchange(now[rank], end),
                .finished = end,
                .sender = from,
                .receiver = to});
    }
  };
  for (int round = 0; round < rounds; ++round) {
    for (int batch = 0; batch < 2 * depth; ++batch) {
      const int direction = batch < depth ? 1 : -1;
      for (int hop = 0; hop < stages; ++hop) {
        const int stage = direction > 0 ? hop : stages - 1 - hop;
        now[stage] += work(stage, round);
        if (hop + 1 < stages) pass_on(stage, stage + direction);
      }
    }
    const int64_t end = std::ranges::max(now) + 10;
    for (int rank = 0; rank < stages; ++rank) {
      job.call(rank, "world", {std::exchange(now[rank], end), end});
    }
  }
  return job;
}

TEST_CASE("each moment of waiting is split among the ranks that had not arrived") {
  MadeJob job = MadeJob::flat(3);
  job.ranks[2].host = "the-other";
  BlockingRun run(job);
  for (int step = 0; step < 10; ++step) {
    run.compute(1, 20 * kMillisecond);
    run.compute(2, 50 * kMillisecond);
    run.step("world");
  }
  Judged(job).says(
      "Slow: ranks 1, 2, over 10 collectives.\n"
      "  rank  host       waiting caused  share  calls held up  longest  where\n"
      "     2  the-other           700ms    88%       10 of 10     50ms  all_reduce at "
      "train.cc:10, "
      "call 1 of group \"world\"\n"
      "     1  node0               100ms    13%       10 of 10     20ms  all_reduce at");
}

TEST_CASE("the peers of a slow rank's peers are not blamed, however much later they meet") {
  const int slow = GENERATE(0, 4);
  const int64_t between = GENERATE(0, 100 * kMillisecond);
  check_slow(Judged(mesh_job(3, 2, 30, noisy_work({{slow, 20}}), between)), {slow});
}

TEST_CASE("two slow ranks both show, whichever groups they share") {
  const int second = GENERATE(0, 1, 2);
  check_slow(Judged(mesh_job(2, 2, 30, noisy_work({{3, 40}, {second, 15}}))), {3, second});
}

TEST_CASE("a slow stage of a pipeline is blamed, and not those before or after it") {
  const int slow = GENERATE(0, 2, 4);
  const Judged judged(pipeline_job(5, 2, 16, noisy_work({{slow, 20}})));
  check_slow(judged, {slow}, 0.7);
  judged.says("over 2 collectives and 256 messages");
}

TEST_CASE("a slow stage is found where only one stage computes at a time") {
  const int slow = GENERATE(0, 1, 3);
  check_slow(Judged(pipeline_job(4, 20, 1, noisy_work({{slow, 20}}))), {slow}, 0.4);
}

TEST_CASE("a few long stalls show, with the longest one's call") {
  const Work usual = noisy_work();
  const Judged judged(mesh_job(2, 2, 200, [&](int rank, int step) {
    return usual(rank, step) + (rank == 1 && step % 90 == 9 ? (step == 99 ? 2 : 1) * kSecond : 0);
  }));
  check_slow(judged, {1});
  const flight::RankLateness& row = row_of(judged, 1);
  CHECK(std::abs(row.longest_ns - 2'000'000'000) < 2'000'000);
  judged.says("all_reduce at train.cc:10, call 298 of group \"tp\"");
}

TEST_CASE("a balanced job with noise has no slow rank") {
  for (unsigned seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    // Its tail is long, and its mean is as large as the work itself.
    const Work rough = [&](int /*rank*/, int /*step*/) {
      return static_cast<int64_t>(10 * kMillisecond * (1 - std::log((random() + 1.0) / 0x1p32)));
    };
    check_slow(Judged(mesh_job(1 + seed % 3, 2, 40, rough)), {});
    check_slow(Judged(pipeline_job(2 + seed, 4, 1 + seed, noisy_work({}, seed))), {});
  }
}

TEST_CASE("a rank that waited for one without a file is not blamed") {
  MadeJob job = mesh_job(2, 3, 30, noisy_work({{5, 30}}));
  job.ranks[5].has_file = false;
  check_slow(Judged(job), {});
}

TEST_CASE("calls that are pending together count once") {
  MadeJob job = MadeJob::flat(2);
  for (int64_t start = 0; start < kSecond; start += 100 * kMillisecond) {
    for (int bucket = 0; bucket < 8; ++bucket) {
      const int64_t late = start + 80 * kMillisecond + bucket;
      job.call(0, "world", {start + bucket, late + 10});
      job.call(1, "world", {late, late + 10});
    }
  }
  const Judged judged(job);
  check_slow(judged, {1});
  CHECK(row_of(judged, 1).caused_ns == 800'000'000);
  CHECK(row_of(judged, 1).held_up == 10);
}

TEST_CASE("a receive that was posted far ahead is no wait, and excuses no rank") {
  MadeJob job = MadeJob::flat(3);
  job.call(1, "world", {.called = 0, .finished = kSecond, .sender = 0, .receiver = 1});
  BlockingRun run(job);
  for (int step = 0; step < 30; ++step) {
    run.compute(1, 30 * kMillisecond);
    run.step("world");
  }
  job.call(0, "world",
           {.called = 900 * kMillisecond + 400, .finished = kSecond, .sender = 0, .receiver = 1});
  const Judged judged(job);
  check_slow(judged, {1}, 0.95);
  CHECK(row_of(judged, 1).caused_ns == 1'800'000'000);
}

TEST_CASE("a rank that computes while its call is pending does not wait") {
  MadeJob job = MadeJob::flat(2);
  job.notes_waits = true;
  for (int64_t start = 0; start < 10 * kSecond; start += kSecond) {
    MadeCall early{start, start + 900 * kMillisecond};
    if (start == 0) early.waited = {800 * kMillisecond, 900 * kMillisecond};
    job.call(0, "world", early);
    job.call(1, "world", {start + 900 * kMillisecond, start + 900 * kMillisecond});
  }
  const Judged judged(job);
  check_slow(judged, {});
  CHECK(std::abs(row_of(judged, 1).caused_ns - 100'000'000) < 20'000'000);
}

TEST_CASE("a blocking call is a wait though a busy machine noted it late or not at all") {
  MadeJob job = MadeJob::flat(2);
  job.notes_waits = true;
  for (int step = 0; step < 9; ++step) {
    const int64_t start = step * 100 * kMillisecond;
    const int64_t end = start + 90 * kMillisecond;
    MadeCall early{start, end};
    if (step % 3 != 0) early.waited = {start + (step % 3 == 1 ? 10 : 70) * kMillisecond, end};
    job.call(0, "world", early);
    job.call(1, "world", {end, end});
  }
  CHECK(row_of(Judged(job), 1).caused_ns == 810'000'000);
}

TEST_CASE("a stage that posts its receives ahead does not make the one before it slow") {
  MadeJob job = MadeJob::flat(3);
  for (int step = 0; step < 40; ++step) {
    // Every stage computes for 5 ms, and stage 0 sends a little before or after stage 1.
    const int64_t start = step * 5 * kMillisecond;
    const int64_t first = start + 4800 + step % 2 * 100;
    const int64_t second = start + 4850;
    job.call(0, "world", {.called = first, .finished = first + 10, .sender = 0, .receiver = 1});
    job.call(1, "world", {.called = start, .finished = first + 10, .sender = 0, .receiver = 1});
    for (const int rank : {1, 2}) {
      job.call(rank, "world",
               {.called = second, .finished = second + 10, .sender = 1, .receiver = 2});
    }
  }
  check_slow(Judged(job), {});
}

TEST_CASE("the table of many ranks is short, and keeps the longest delay") {
  const Work usual = noisy_work();
  const Judged judged(mesh_job(1, 40, 20, [&](int rank, int step) {
    if (rank == 33 && step == 5) return 100 * kMillisecond;
    return usual(rank, step) + (rank < 10 ? 80 * kMillisecond : 0);
  }));
  judged.says("\n    33  node0").says("more ranks with");
  CHECK(std::ranges::count(judged.text, '\n') == 14);
}

}  // namespace
}  // namespace funcol::test
