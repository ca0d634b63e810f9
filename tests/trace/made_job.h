// Flight records of jobs that never ran, written apart from the library's writer.
#pragma once

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace funcol::test {

// Times are microseconds since the job began.
inline constexpr int64_t kMillisecond = 1000;
inline constexpr int64_t kSecond = 1000 * kMillisecond;

struct MadeCall {
  int64_t called = 0;
  // Pending if unset.
  std::optional<int64_t> finished = {};
  std::string outcome = "OK";
  // None if empty.
  std::string fingerprint = "a1";
  std::string arguments = "float32[4], sum";
  int line = 10;
  // For a message.
  int sender = -1;
  int receiver = -1;
  // From and until when a thread was blocked in it.
  std::optional<std::pair<int64_t, int64_t>> waited = {};
};

struct MadeRank {
  bool has_file = true;
  std::string reason = "requested";
  int64_t written = 60 * kSecond;
  std::string host = "node0";
  int64_t clock_lead = 0;
  size_t ring_size = 2048;
};

// Its strings go into the files as they are, so a test escapes them itself.
class MadeJob {
 public:
  explicit MadeJob(int size) : ranks(size), groups_(size), calls_(size) {}

  // Dims "dp" and "tp", with "tp" the inner one.
  static MadeJob mesh(int dp, int tp) {
    MadeJob job(dp * tp);
    for (int row = 0; row < dp; ++row) job.add_group("tp", series(row * tp, 1, tp));
    for (int column = 0; column < tp; ++column) job.add_group("dp", series(column, tp, dp));
    return job;
  }
  // One group, "world".
  static MadeJob flat(int size) {
    MadeJob job(size);
    job.add_group("world", series(0, 1, size));
    return job;
  }

  void add_group(const std::string& name, const std::vector<int>& members) {
    for (const int rank : members) groups_[rank][name] = members_.size();
    members_.push_back(members);
  }
  const std::vector<int>& members(int rank, const std::string& group) const {
    return members_[groups_[rank].at(group)];
  }

  void call(int rank, const std::string& group, const MadeCall& made) {
    const size_t key = groups_[rank].at(group);
    calls_[rank].push_back({key, ++numbers_[{rank, key, made.sender, made.receiver}], made});
  }
  void all_call(const std::string& group, const MadeCall& made) {
    for (size_t rank = 0; rank < ranks.size(); ++rank) call(rank, group, made);
  }
  void fail_with(const std::string& reason) {
    for (MadeRank& rank : ranks) rank.reason = reason;
  }

  std::string name(int rank) const {
    return absl::StrCat("funcol-", world, "-rank", rank, ".jsonl");
  }

  std::string file(int rank) const {
    const MadeRank& made = ranks[rank];
    const size_t dropped = calls_[rank].size() - std::min(calls_[rank].size(), made.ring_size);
    std::string out = absl::StrCat(
        R"({"kind":"funcol-flight-record","format":1,"world":")", world, R"(","rank":)", rank,
        R"(,"size":)", ranks.size(), R"(,"host":")", made.host, R"(","pid":)", 100 + rank,
        R"(,"reason":")", made.reason, R"(","written_ns":)", unix_ns(rank, made.written),
        R"(,"dropped":)", dropped, notes_waits ? R"(,"notes_waits":1)" : "", "}\n");
    for (const auto& [group, key] : groups_[rank]) {
      absl::StrAppend(&out, R"({"kind":"group","group":")", absl::Hex(key), R"(","name":")", group,
                      R"(","ranks":[)", absl::StrJoin(members_[key], ","), "]}\n");
    }
    for (size_t index = dropped; index < calls_[rank].size(); ++index) {
      out += call_line(rank, calls_[rank][index]);
    }
    return out + "{\"kind\":\"end\"}\n";
  }

  std::string world = "00c0ffee00c0ffee";
  std::vector<MadeRank> ranks;
  bool notes_waits = false;

 private:
  struct NumberedCall {
    size_t group;
    int64_t number;
    MadeCall made;
  };

  static std::vector<int> series(int first, int step, int count) {
    std::vector<int> values(count);
    for (int index = 0; index < count; ++index) values[index] = first + index * step;
    return values;
  }

  int64_t unix_ns(int rank, int64_t time) const {
    return (1'700'000'000 * kSecond + time + ranks[rank].clock_lead) * 1000;
  }

  std::string call_line(int rank, const NumberedCall& call) const {
    const MadeCall& made = call.made;
    const char* message = made.sender == rank ? "send" : "recv";
    std::string out = absl::StrCat(
        R"({"kind":"call","name":")", made.sender < 0 ? "all_reduce" : message, R"(","group":")",
        absl::Hex(call.group), R"(","number":)", call.number, R"(,"arguments":")", made.arguments,
        R"(","bytes":16,"file":"train.cc","line":)", made.line, R"(,"called_ns":)",
        unix_ns(rank, made.called));
    if (made.sender >= 0) {
      absl::StrAppend(&out, R"(,"sender":)", made.sender, R"(,"receiver":)", made.receiver);
    }
    if (!made.fingerprint.empty())
      absl::StrAppend(&out, R"(,"fingerprint":")", made.fingerprint, "\"");
    if (made.waited) {
      absl::StrAppend(&out, R"(,"waited_from_ns":)", unix_ns(rank, made.waited->first),
                      R"(,"waited_until_ns":)", unix_ns(rank, made.waited->second));
    }
    if (made.finished) {
      absl::StrAppend(&out, R"(,"finished_ns":)", unix_ns(rank, *made.finished), R"(,"outcome":")",
                      made.outcome, "\"");
    }
    return out + "}\n";
  }

  std::vector<std::vector<int>> members_;
  // For each rank.
  std::vector<std::map<std::string, size_t>> groups_;
  std::vector<std::vector<NumberedCall>> calls_;
  std::map<std::tuple<int, size_t, int, int>, int64_t> numbers_;
};

inline constexpr char kTimedOut[] = "DEADLINE_EXCEEDED";
inline constexpr char kLostRank[] = "UNAVAILABLE";
inline constexpr char kDisagreed[] = "FAILED_PRECONDITION";

// Rank 1 of 3 passes a longer tensor to call 2.
inline MadeJob mismatched_job() {
  MadeJob job = MadeJob::flat(3);
  job.all_call("world", {10, 20});
  for (const int rank : {0, 2}) job.call(rank, "world", {30, 40, kDisagreed});
  job.call(1, "world", {30, 40, kDisagreed, "b2", "float32[8], sum", 14});
  job.all_call("world", {50, 50, kDisagreed, ""});
  job.fail_with("ranks disagree");
  return job;
}

// On a 2x2 mesh, ranks 0 and 3 start with "dp", and ranks 1 and 2 with "tp". Rank 0 times out.
inline MadeJob deadlocked_job() {
  MadeJob job = MadeJob::mesh(2, 2);
  job.call(0, "dp", {.called = 10, .finished = 5 * kSecond, .outcome = kTimedOut, .line = 20});
  job.call(1, "tp", {.called = 20, .line = 30});
  job.call(2, "tp", {.called = 30, .line = 30});
  job.call(3, "dp", {.called = 40, .line = 20});
  job.fail_with("timed out");
  return job;
}

}  // namespace funcol::test
