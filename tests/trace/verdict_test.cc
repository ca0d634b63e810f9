#include <random>

#include "judged_job.h"

namespace funcol::test {
namespace {

TEST_CASE("a mismatch names the odd rank, each side's call and its source") {
  Judged(mismatched_job())
      .finds(Finding::kMismatch, {1})
      .says(
          "Mismatch: rank 1 differed from the rest at call 2 of group \"world\".\n"
          "  ranks 0, 2 called all_reduce(float32[4], sum) at train.cc:10\n"
          "  rank 1 called all_reduce(float32[8], sum) at train.cc:14\n"
          "Rank 0 reported: ranks disagree\n");
}

TEST_CASE("fingerprints decide what matches, and refused calls match each other") {
  MadeJob job = MadeJob::flat(2);
  job.call(0, "world", {10, 20, "OK", "a1", "float32[1]"});
  job.call(1, "world", {10, 20, "OK", "00A1", "float32[7]"});
  job.call(0, "world", {30, 30, "REFUSED", "5"});
  job.call(1, "world", {30, 30, "REFUSED", ""});
  Judged(job).finds(Finding::kNone, {});

  job.call(0, "world", {40, 40, "REFUSED", ""});
  job.call(1, "world", {40, 50, kDisagreed});
  Judged(job)
      .finds(Finding::kMismatch, {0, 1})
      .says("ranks 0, 1 disagreed at call 3")
      .says("at train.cc:10, which was refused");
}

TEST_CASE("a message's mismatch outweighs the calls that its failure spread to") {
  MadeJob job = MadeJob::flat(3);
  job.call(2, "world", {0, 3 * kSecond - 5, kDisagreed});
  for (const int rank : {0, 1}) {
    job.call(rank, "world", {10, 3 * kSecond, kDisagreed, rank == 0 ? "1" : "2", "", 7, 0, 1});
  }
  Judged(job).finds(Finding::kMismatch, {0, 1}).says("message 1 from rank 0 to rank 1 in group");
}

TEST_CASE("a mismatch that follows from an earlier failure is not the verdict") {
  MadeJob job = MadeJob::mesh(2, 2);
  job.ranks[3].has_file = false;
  job.call(2, "tp", {10, 500, kLostRank});
  job.call(2, "dp", {20, 501, "REFUSED", ""});
  job.call(0, "dp", {15, 502, kDisagreed});
  Judged(job).finds(Finding::kNoRecord, {3});
}

TEST_CASE("a lost rank is blamed, and not those that were still on their way") {
  MadeJob job = MadeJob::flat(5);
  job.all_call("world", {10, 20});
  job.ranks[2].has_file = false;
  job.ranks[4].written = 25;
  job.call(0, "world", {30, 40, kLostRank});
  job.call(1, "world", {900, 900, kLostRank, ""});
  Judged(job).finds(Finding::kNoRecord, {2}).says("rank 2 has no record").says("4 of 5 ranks");
}

TEST_CASE("a rank lost in the middle of a call is blamed though another finished it") {
  MadeJob job = MadeJob::flat(3);
  job.ranks[2].has_file = false;
  job.call(0, "world", {10, 20});
  job.call(1, "world", {10, 30, kLostRank});
  Judged(job).finds(Finding::kNoRecord, {2});
}

TEST_CASE("a rank that never called, called too late or never began is absent") {
  MadeJob job = MadeJob::flat(2);
  job.all_call("world", {.called = 10, .finished = 20, .line = 9});
  job.call(0, "world", {30, 2 * kSecond, kTimedOut});
  const auto expect_absent = [&](const std::string& words) {
    Judged(job).finds(Finding::kAbsent, {1}).says("rank 1 did not arrive at call 2").says(words);
  };
  SECTION("never") {
    expect_absent(
        "rank 1 never made this call; the last call was all_reduce(float32[4], sum) at train.cc:9");
  }
  SECTION("late") {
    job.call(1, "world", {3 * kSecond, 3 * kSecond, kTimedOut, ""});
    expect_absent("only after the failure");
  }
  SECTION("behind an operand") {
    job.call(1, "world", {.called = 30, .fingerprint = ""});
    expect_absent("but it never began");
  }
}

TEST_CASE("the rank at the end of a chain of waits is blamed, whoever timed out first") {
  MadeJob job = MadeJob::mesh(2, 2);
  job.call(0, "dp", {10, kSecond, kTimedOut});
  job.call(2, "tp", {.called = 900 * kMillisecond});
  const Judged judged(job);
  judged.finds(Finding::kAbsent, {3}).says("call 1 of group \"tp\"");
  CHECK(judged.found.bystanders == Ranks{2});
}

TEST_CASE("a send that nobody waits for makes no cycle") {
  MadeJob job = MadeJob::mesh(2, 2);
  job.call(0, "tp", {.called = 5, .sender = 0, .receiver = 1});
  job.call(0, "dp", {.called = 20});
  job.call(1, "tp", {10, kSecond, kTimedOut});
  Judged(job).finds(Finding::kAbsent, {2});
}

TEST_CASE("a cycle across groups is given in order, with each call's source") {
  MadeJob job = deadlocked_job();
  const bool a_rank_went_on_after_its_timeout = GENERATE(false, true);
  if (a_rank_went_on_after_its_timeout) job.call(0, "tp", {.called = 6 * kSecond});
  Judged(job)
      .finds(Finding::kCycle, {0, 1, 2, 3})
      .says(
          "  rank 0 waited for rank 2 in all_reduce(float32[4], sum) at train.cc:20, call 1 of "
          "group \"dp\"\n  rank 2 waited for rank 3 in all_reduce(float32[4], sum) at train.cc:30")
      .says("rank 3 waited for rank 1")
      .says("rank 1 waited for rank 0");
}

TEST_CASE("a cycle is found though the timeout let one of its calls finish") {
  MadeJob job = MadeJob::flat(3);
  job.add_group("a", {0, 1});
  job.add_group("b", {0, 1});
  job.call(2, "world", {.called = 5});
  job.call(0, "a", {10, kSecond, kTimedOut});
  job.call(1, "b", {20, kSecond + 20});
  job.call(0, "b", {kSecond + 10, kSecond + 20});
  Judged(job).finds(Finding::kCycle, {0, 1});
}

TEST_CASE("ranks that all send first are a cycle, however many") {
  constexpr int kSize = 300;
  MadeJob job = MadeJob::flat(kSize);
  for (int rank = 0; rank < kSize; ++rank) {
    job.call(rank, "world", {.called = rank, .sender = rank, .receiver = (rank + 1) % kSize});
  }
  const Judged judged(job);
  judged.finds(Finding::kCycle, job.members(0, "world")).says("  and 292 more\n");
  CHECK(judged.text.size() < 2000);
}

TEST_CASE("a pending call is stuck only once it has waited") {
  MadeJob job = MadeJob::flat(2);
  job.call(0, "world", {.called = 10});
  job.ranks[0].written = 5 * kMillisecond;
  Judged(job).finds(Finding::kNone, {}).says("In progress for under 1s: 1 call.");
  job.ranks[0].written = 5 * kSecond;
  Judged(job).finds(Finding::kAbsent, {1});
  job.ranks[1].written = 5;
  Judged(job).finds(Finding::kNoRecord, {1}).says("the record of rank 1 does not reach this call");
  job.ranks[1].written = 5 * kSecond;
  job.call(1, "world", {.called = 20});
  Judged(job).finds(Finding::kStuck, {});
}

TEST_CASE("a record that was written just before its calls failed gives the same verdict") {
  MadeJob job = MadeJob::mesh(2, 2);
  job.fail_with("another rank's group failed");
  for (MadeRank& rank : job.ranks) rank.written = 100;
  job.ranks[2] = {.reason = "UNAVAILABLE: rank 3 died", .written = 110};
  job.ranks[3].has_file = false;
  job.call(0, "tp", {.called = 5});
  job.call(2, "tp", {.called = 10});
  Judged(job).finds(Finding::kNoRecord, {3}).says("Rank 2 reported: UNAVAILABLE: rank 3 died");
}

TEST_CASE("a refused call that is still pending matches one that has finished") {
  MadeJob job = MadeJob::flat(2);
  job.ranks[1].written = 20;
  job.call(0, "world", {10, 15, "REFUSED", "5"});
  job.call(1, "world", {.called = 10, .fingerprint = "5"});
  Judged(job).finds(Finding::kNone, {});
}

TEST_CASE("records written at different moments, or by some ranks only, show no divergence") {
  MadeJob job = MadeJob::flat(3);
  job.ranks[2].has_file = false;
  job.call(0, "world", {.called = 10});
  for (int call = 0; call < 5; ++call) {
    job.call(1, "world", {(2 + call) * kSecond, (2 + call) * kSecond + 5});
  }
  job.ranks[1].ring_size = GENERATE(2, 100);
  Judged(job).finds(Finding::kNone, {}).says("no record from rank 2");
}

TEST_CASE("a failure that no missing rank explains blames nobody") {
  MadeJob job = MadeJob::flat(3);
  job.fail_with("rank 1 aborted: loss is NaN");
  Judged(job).finds(Finding::kFailure, {}).says("outside any recorded call").says("loss is NaN");
  job.call(0, "world", {10, 20, "ABORTED"});
  Judged(job).finds(Finding::kFailure, {}).says("ended in ABORTED");
}

TEST_CASE("an abort after a long wait shows who was missing") {
  MadeJob job = MadeJob::flat(2);
  job.call(0, "world", {10, 30 * kSecond, "ABORTED"});
  Judged(job).finds(Finding::kAbsent, {1});
}

TEST_CASE("a cut-off file does not make its rank the culprit while another is") {
  MadeJob job = MadeJob::flat(3);
  for (const int rank : {0, 1}) job.call(rank, "world", {10, kSecond, kTimedOut});
  const std::string whole = job.file(1);
  Judged(job, {{1, whole.substr(0, whole.find("called_ns"))}})
      .finds(Finding::kAbsent, {2})
      .says("rank1.jsonl: line 3: not valid JSON at column")
      .says("cut off");
}

TEST_CASE("a skipped call is pointed out, though the later ones matched") {
  MadeJob job = MadeJob::flat(2);
  job.all_call("world", {10, 20});
  for (int call = 0; call < 3; ++call) {
    job.call(0, "world", {.called = 30 + call, .finished = 31 + call, .line = 11 + call});
    job.call(1, "world", {.called = 30 + call, .finished = 31 + call, .line = 12 + call});
  }
  job.call(0, "world", {50, kSecond, kTimedOut});
  Judged(job).says("from call 2 on, where rank 0 was at train.cc:11 and rank 1 at train.cc:12");
}

TEST_CASE("on random meshes, the rank that stopped is the one that is blamed") {
  std::mt19937 random(1);
  int with_bystanders = 0;
  for (int trial = 0; trial < 90; ++trial) {
    MadeJob job = MadeJob::mesh(2 + random() % 2, 2 + random() % 2);
    const int size = std::ssize(job.ranks);
    const int victim = random() % size;
    const bool killed = trial % 3 == 0;
    job.ranks[victim].has_file = !killed;
    for (int rank = 0; rank < size; ++rank) {
      job.ranks[rank].ring_size = 6 + random() % 8;
      job.ranks[rank].host = std::to_string(rank % 2);
      job.ranks[rank].clock_lead = rank % 2 * 90 * kSecond;
    }
    BlockingRun run(job);
    for (int step = 0; step < 16; ++step) {
      if (step == 12) run.halt(victim);
      for (int rank = 0; rank < size; ++rank) run.compute(rank, random() % 1000);
      const char* outcomes[] = {kLostRank, kTimedOut, ""};
      run.step(random() % 2 == 0 ? "dp" : "tp", outcomes[trial % 3], 2 * kSecond);
    }
    CAPTURE(trial);
    const Judged judged(job);
    judged.finds(killed ? Finding::kNoRecord : Finding::kAbsent, {victim});
    with_bystanders += judged.found.bystanders.empty() ? 0 : 1;
  }
  CHECK(with_bystanders > 30);
}

TEST_CASE("the late rank is found through other clocks, short rings and the ranks it delays") {
  const int slow = GENERATE(-1, 0, 3);
  std::mt19937 random(2);
  MadeJob job = MadeJob::mesh(2, 2);
  for (int rank = 0; rank < 4; ++rank) job.ranks[rank].ring_size = 150 + 11 * rank;
  job.ranks[1].host = "ahead";
  job.ranks[1].clock_lead = 7 * kSecond;
  job.ranks[3].host = "behind";
  job.ranks[3].clock_lead = -3 * kSecond;
  BlockingRun run(job);
  for (int step = 0; step < 60; ++step) {
    for (int rank = 0; rank < 4; ++rank) {
      run.compute(rank, random() % kMillisecond + (rank == slow ? 20 * kMillisecond : 0));
    }
    for (const char* group : {"tp", "dp", "tp", "tp"}) run.step(group);
  }
  const Judged judged(job);
  judged.finds(Finding::kNone, {}).says("clocks were aligned, by up to 7s");
  REQUIRE(judged.late_rank() == slow);
  if (slow < 0) {
    judged.says("No rank is slow");
  } else {
    CHECK(std::abs(judged.lateness.habitually_late()->median_ns - 20'000'000) < 1'000'000);
  }
}

TEST_CASE("a rank is not habitually late for being last a few times, or by microseconds") {
  MadeJob job = MadeJob::flat(2);
  BlockingRun run(job);
  for (int step = 0; step < 200; ++step) {
    run.compute(1, step % 15 == 0 ? kSecond : 20);
    run.step("world");
  }
  CHECK(Judged(job).late_rank() == -1);
}

TEST_CASE("files that contradict the others are named, and the rest is used") {
  const MadeJob job = mismatched_job();
  const auto [part, other, flaw] = GENERATE(table<std::string, std::string, std::string>({
      {R"("size":3)", R"("size":4)", "does not fit the others' world of 3 ranks"},
      {"[0,1,2]", "[0,1]", "do not fit the other files"},
      {"[0,1,2]", "[0,1,1]", "line 2: \"ranks\" has 1 twice"},
      {R"("group":"0","number":1)", R"("group":"f","number":1)", "no group fits 1 of its calls"},
      {R"("number":3)", R"("number":1)", "an earlier call has the number of 1"},
      {R"("number":1)", R"("number":1,"number":1)", "line 3: the key \"number\" appears twice"},
      {R"("number":1)", R"("number":"1")", "line 3: number: expected a whole number, found \"1\""},
      {R"("group":"0","number":1)", R"("group":"0x0","number":1)", "group: expected 1 to 16 hex"},
      {R"("number":1)", R"("number":1,"sender":1,"receiver":2)", "neither from nor to"},
      {R"("number":1)", R"("x":)" + std::string(40, '['), "deeper than the limit of 32"},
      {R"("number":1)", std::string(1 << 20, ' '), "line 3: longer than the limit of 1 MiB"},
      {R"("OK")", R"("ok")", "line 3: \"outcome\" must be OK, REFUSED or a status code"},
      {R"("end"})", "\"end\"}\nmore", "line 7: text follows the end line"},
  }));
  std::string file = job.file(0);
  file.replace(file.find(part), part.size(), other);
  Judged(job, {{0, file}})
      .says("Mismatch: rank")
      .says("at call 2")
      .says("rank0.jsonl: ")
      .says(flaw);
}

TEST_CASE("a time may have passed through a program that holds numbers as doubles") {
  const absl::StatusOr<flight::Header> header = flight::parse_header(
      R"({"kind":"funcol-flight-record","format":1.0,"world":"a","rank":0,"size":1,"host":"h",)"
      R"("pid":7,"reason":"requested","written_ns":1.5e+18,"dropped":0})");
  REQUIRE_OK(header.status());
  CHECK(header->written_ns == 1'500'000'000'000'000'000);
}

TEST_CASE("a call that no thread was blocked in is not followed") {
  constexpr int64_t kEnd = 5 * kSecond;
  const std::pair throughout{20 * kMillisecond, kEnd};
  MadeJob job = MadeJob::flat(3);
  job.notes_waits = true;
  job.add_group("first", {0, 1});
  job.add_group("second", {0, 1});
  job.fail_with("timed out");
  job.call(0, "first",
           {.called = 10, .finished = kEnd, .outcome = kTimedOut, .waited = throughout});
  MadeCall early{.called = 30, .sender = 2, .receiver = 1};
  SECTION("out of a cycle") {
    job.call(1, "second", {.called = 20, .waited = throughout});
    // The rank may have gone on to wait for it after the failure.
    if (GENERATE(false, true)) early.waited = {kEnd + 10 * kMillisecond, 60 * kSecond};
    job.call(1, "world", early);
    Judged(job).finds(Finding::kCycle, {0, 1});
  }
  SECTION("past a rank that is in its own code") {
    // It may have polled the call long before.
    if (GENERATE(false, true)) early.waited = {kMillisecond, kSecond};
    if (GENERATE(false, true)) {
      early.finished = kEnd + 1;
      early.outcome = kTimedOut;
    }
    job.call(1, "world", early);
    Judged(job).finds(Finding::kAbsent, {1});
  }
}

}  // namespace
}  // namespace funcol::test
