#include <absl/strings/str_replace.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "made_job.h"
#include "support/temporary_directory.h"
#include "trace_run.h"

namespace funcol::test {
namespace {

using tools::Field;

void write_job(const MadeJob& job, const TemporaryDirectory& folder,
               const std::string& under = "") {
  std::filesystem::create_directories(folder.file(under));
  for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
    if (job.ranks[rank].has_file) folder.write(under + job.name(rank), job.file(rank));
  }
}

void check_refusal(const std::vector<std::string>& arguments, const std::string& cause) {
  const ProcessResult result = trace_command(arguments);
  INFO(result << "\nshould say: " << cause);
  CHECK(result.exit_status == 2);
  CHECK(contains(result.err, cause));
}

TEST_CASE("the JSON has the call, the parties and the reason") {
  const TemporaryDirectory folder;
  write_job(mismatched_job(), folder);
  const Field verdict = verdict_on(folder.path(), "mismatch", {1});
  CHECK(verdict["call"]["group"].string() == "world");
  CHECK(verdict["call"]["number"].integer() == 2);
  CHECK(verdict["parties"].at(0)["ranks"].integers() == std::vector{0, 2});
  CHECK(verdict["parties"].at(1)["call"]["line"].integer() == 14);
  CHECK(verdict["reason"].string() == "ranks disagree");
  CHECK(verdict["flaws"].size() == 0);
}

TEST_CASE("the JSON has the waiting that every rank caused") {
  MadeJob job = MadeJob::flat(20);
  for (int64_t start = 0; start < 10 * kSecond; start += kSecond) {
    for (int rank = 0; rank < 20; ++rank) {
      job.call(rank, "world", {start + (rank == 7 ? kSecond / 2 : 0), start + kSecond});
    }
  }
  const TemporaryDirectory folder;
  write_job(job, folder);
  const Field verdict = verdict_on(folder.path(), "none", {});
  CHECK(verdict["slow_ranks"].integers() == std::vector{7});
  CHECK(verdict["collectives_compared"].integer() == 10);
  CHECK(verdict["messages_compared"].integer() == 0);
  CHECK(verdict["late"]["last"].integer() == 10);
  CHECK(verdict["late"]["total_ns"].integer<int64_t>() == 5'000'000'000);
  REQUIRE(verdict["waiting"].size() == 20);
  const Field worst = verdict["waiting"].at(0);
  CHECK(worst["rank"].integer() == 7);
  CHECK(worst["host"].string() == "node0");
  CHECK(worst["caused_ns"].integer<int64_t>() == 19 * 5'000'000'000);
  CHECK(worst["share"].number() == 1);
  CHECK(worst["calls_held_up"].integer() == 10);
  CHECK(worst["longest_ns"].integer() == 500'000'000);
  CHECK(worst["longest_call"]["file"].string() == "train.cc");
  CHECK(verdict["waiting"].at(19)["waited_ns"].integer<int64_t>() == 5'000'000'000);
}

TEST_CASE("files read the same however they were saved") {
  const MadeJob job = mismatched_job();
  const TemporaryDirectory folder;
  write_job(job, folder);
  const ProcessResult plain = trace_command({folder.path()});
  REQUIRE(plain.exit_status == 1);
  const auto [part, other] = GENERATE(table<std::string, std::string>({
      {"\n", "\r\n"},
      {"\n", "\r"},
      {"\n", "\n \t\n\n"},
      {"{\"kind\"", "\xef\xbb\xbf{\"kind\""},
      {"{\"kind\"", R"( { "new" : {"rank":[1,{"kind":null}]}, "sender":null, "kind" )"},
      {"\"line\":10", "\"line\":1.0e1"},
      {"\"end\"}\n", "\"end\"}"},
  }));
  CAPTURE(other);
  for (int rank = 0; rank < 3; ++rank) {
    folder.write(job.name(rank), absl::StrReplaceAll(job.file(rank), {{part, other}}));
  }
  CHECK(trace_command({folder.path()}).out == plain.out);
}

TEST_CASE("a file without its header still counts, and other programs' files are passed over") {
  const MadeJob job = mismatched_job();
  const TemporaryDirectory folder;
  write_job(job, folder);
  folder.write(job.name(1), job.file(1).substr(20));
  folder.write("metrics.jsonl", "{\"loss\":1}\n");
  REQUIRE(mkfifo(folder.file(job.name(7)).c_str(), 0600) == 0);
  std::filesystem::create_directory_symlink(folder.path(), folder.file("loop"));
  const Field flaws = verdict_on(folder.path(), "mismatch", {1})["flaws"];
  REQUIRE(flaws.size() == 1);
  CHECK(flaws.at(0)["file"].string() == folder.file(job.name(1)));
}

TEST_CASE("an empty or oversized file is named") {
  const MadeJob job = mismatched_job();
  const TemporaryDirectory folder;
  write_job(job, folder);
  const bool empty = GENERATE(true, false);
  std::filesystem::resize_file(folder.file(job.name(2)), empty ? 0 : 65 << 20);
  const Field flaw = verdict_on(folder.path(), "mismatch", {0, 1})["flaws"].at(0);
  CHECK(flaw["file"].string() == folder.file(job.name(2)));
  CHECK(contains(flaw["message"].string(), empty ? "empty" : "limit of 64 MiB"));
}

TEST_CASE("of several worlds the newest is taken, unless one is chosen") {
  const TemporaryDirectory temporary;
  const std::string traces = absl::StrCat("funcol-traces-", geteuid());
  MadeJob healthy = MadeJob::flat(2);
  healthy.world = "00000000000000ab";
  healthy.ranks[1].written += kSecond;
  write_job(healthy, temporary, traces + "/a/");
  write_job(mismatched_job(), temporary, traces + "/b/");
  const ProcessResult newest = trace_command(
      {}, {.environment = {{"TMPDIR", temporary.path()}}, .unset = {"FUNCOL_TRACE_DIR"}});
  INFO(newest);
  CHECK(newest.exit_status == 0);
  CHECK(contains(newest.out, "World 00000000000000ab"));
  CHECK(contains(newest.out, "--world): 00c0ffee00c0ffee"));
  CHECK(trace_command({temporary.path(), "--world", "00C0"}).exit_status == 1);
  check_refusal({temporary.path(), "--world", "00"}, "fits each of 00000000000000ab, 00c0");
  check_refusal({temporary.path(), "--world", "7"}, "fits none of");
}

TEST_CASE("bad usage and nothing readable exit with 2") {
  const MadeJob job = mismatched_job();
  const TemporaryDirectory folder;
  check_refusal({folder.path()}, "no flight records");
  check_refusal({folder.file("absent")}, "No such file");
  check_refusal({folder.path(), "--jsno"}, "--jsno");
  check_refusal({folder.write("notes.txt", "{}")}, "notes.txt: line 1: not the header");
  folder.write(job.name(0), "\xff\xfe{");
  check_refusal({folder.path()}, "UTF-16");
  write_job(job, folder);
  check_refusal({folder.path(), "--perfetto", folder.file("absent/out.json")}, "cannot write");
  check_refusal({folder.path(), "--perfetto", folder.file(job.name(0))}, "would overwrite");
  CHECK(read_file(folder.file(job.name(0))) == job.file(0));
  folder.write(job.name(1), R"({"format":2,"kind":"funcol-flight-record"})");
  check_refusal({folder.path()}, "rank1.jsonl: line 1: format 2 needs a newer funcol");
}

TEST_CASE("a job's own text stays text") {
  MadeJob job(1);
  job.add_group(R"(\"\u001b[2J\n)", {0});
  job.call(0, R"(\"\u001b[2J\n)", {10, 20, "ABORTED"});
  job.fail_with(R"(a\nNo rank)");
  const TemporaryDirectory folder;
  write_job(job, folder);
  const ProcessResult result = trace_command({folder.path(), "--perfetto", folder.file("t.json")});
  INFO(result);
  CHECK(contains(result.out, R"(group ""\x1b[2J\x0a")"));
  CHECK(contains(result.out, R"(a\x0aNo rank)"));
  CHECK(verdict_on(folder.path(), "failure", {})["call"]["group"].string() == "\"\x1b[2J\n");
  CHECK_NOTHROW(Field::parse(read_file(folder.file("t.json"))));
}

TEST_CASE("the timeline has every call, on a named track where none overlap") {
  MadeJob job = MadeJob::mesh(2, 2);
  for (const int64_t start : {100, 110, 120, 300}) job.all_call("tp", {start, start + 50});
  job.all_call("dp", {.called = 105});
  const TemporaryDirectory folder;
  write_job(job, folder);
  REQUIRE(trace_command({folder.path(), "--perfetto", folder.file("t.json")}).exit_status == 1);

  const Field events = Field::parse(read_file(folder.file("t.json")))["traceEvents"];
  std::map<int, std::string> processes;
  std::map<int, std::string> threads;
  std::map<std::string, std::vector<std::pair<double, double>>> tracks;
  for (size_t index = 0; index < events.size(); ++index) {
    const Field event = events.at(index);
    const std::string name = event["name"].string();
    const int process = event["pid"].integer();
    const int thread = event["tid"].integer();
    if (name == "process_name") processes[process] = event["args"]["name"].string();
    if (name == "thread_name")
      CHECK(threads.emplace(thread, event["args"]["name"].string()).second);
    if (event["ph"].string() != "X") continue;
    tracks[absl::StrCat(processes.at(process), "/", threads.at(thread))].emplace_back(
        event["ts"].number(), event["dur"].number());
  }
  using Slices = std::vector<std::pair<double, double>>;
  CHECK(tracks.size() == 16);
  CHECK(tracks["rank 3 (node0, pid 103)/tp"] == Slices{{0, 50}, {200, 50}});
  CHECK(tracks["rank 3 (node0, pid 103)/tp +1"] == Slices{{10, 50}});
  CHECK(tracks["rank 3 (node0, pid 103)/tp +2"] == Slices{{20, 50}});
  CHECK(tracks["rank 3 (node0, pid 103)/dp"] == Slices{{5, 60 * kSecond - 105}});
}

TEST_CASE("a world of 4,096 ranks gets a short verdict, with few descriptors") {
  MadeJob job = MadeJob::mesh(64, 64);
  constexpr int kLost = 2500;
  job.ranks[kLost].has_file = false;
  for (int rank = 0; rank < 4096; ++rank) {
    const bool waits_for_it = rank / 64 == kLost / 64;
    job.call(rank, "tp", {10, waits_for_it ? 500 : 20, waits_for_it ? kLostRank : "OK"});
    if (!waits_for_it) job.call(rank, "dp", {30, 499, kLostRank});
  }
  const TemporaryDirectory folder;
  write_job(job, folder);
  const ProcessResult result = run_process(
      {"sh", "-c", R"(ulimit -n 64 && exec "$0" trace "$1")", FUNCOL_COMMAND, folder.path()});
  INFO(result);
  CHECK(result.exit_status == 1);
  CHECK(result.out.starts_with("Lost rank: rank 2500 did not finish call 1 of group \"tp\"."));
  CHECK(contains(result.out, "4095 of 4096 ranks"));
  CHECK(result.out.size() < 1500);
}

}  // namespace
}  // namespace funcol::test
