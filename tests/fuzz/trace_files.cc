#include <algorithm>
#include <set>
#include <sstream>

#include "common/json.h"
#include "common/output.h"
#include "targets.h"
#include "trace/made_job.h"
#include "trace/report.h"
#include "trace/timeline.h"

namespace funcol::fuzz::trace_files {
namespace {

namespace flight = tools::flight;
using flight::Finding;
using test::kSecond;
using test::MadeJob;

constexpr char kNextFile = '\f';

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start < text.size(); start += parts.back().size() + 1) {
    parts.emplace_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

// One record for each rank; the files that do not give one are counted in `left_out`.
std::vector<flight::Record> read_all(const std::vector<std::string>& files, int& left_out) {
  std::vector<flight::Record> records;
  std::set<int> ranks;
  for (int index = 0; index < std::ssize(files); ++index) {
    const std::string& file = files[index];
    const int64_t lines = 1 + std::ranges::count(file, '\n') + std::ranges::count(file, '\r');
    // As when every other file has a name that tells its rank.
    absl::StatusOr<flight::Record> record = flight::parse_record(
        file, index % 2 == 0 ? std::nullopt : std::optional(flight::Header{.rank = index}));
    require(record.ok() || std::string(record.status().message()).starts_with("line "),
            "an error names a line");
    if (!record.ok() || !ranks.insert(record->header.rank).second) {
      ++left_out;
      continue;
    }
    for (const flight::Flaw& flaw : record->flaws) {
      require(flaw.line <= lines && !flaw.cause.empty(),
              "a flaw has a cause and a line of the file");
    }
    record->header.world = 1;
    record->path = std::to_string(index);
    records.push_back(*std::move(record));
  }
  return records;
}

void check_divergence(const flight::History& history, const flight::Divergence& found) {
  const bool blames = found.finding != Finding::kNone && found.finding != Finding::kFailure &&
                      found.finding != Finding::kStuck;
  require(blames == !found.culprits.empty(), "there are culprits just if the finding blames");
  for (const int rank : found.culprits) {
    require(rank >= 0 && rank < history.size, "a culprit is in the world");
    require(std::ranges::count(found.bystanders, rank) == 0, "a culprit is no bystander");
  }
  for (const flight::Record& record : history.records) {
    const bool failed = !record.header.failure.empty() ||
                        std::ranges::count(record.calls, flight::CallState::kFailed,
                                           &flight::RecordedCall::state) > 0;
    require(!failed || found.finding != Finding::kNone, "a failure is never called healthy");
  }
  if (found.finding != Finding::kCycle) return;
  for (size_t index = 0; index < found.parties.size(); ++index) {
    const int next = found.parties[(index + 1) % found.parties.size()].ranks.at(0);
    require(
        std::ranges::count(history.queues.at(found.parties[index].call->queue).members, next) > 0,
        "each rank of a cycle waits in a call that needs the next");
  }
}

void check_timeline(const flight::History& history) {
  std::ostringstream out;
  flight::write_timeline(history, out);
  const tools::Field events = tools::Field::parse(out.str())["traceEvents"];
  int64_t calls = 0;
  for (const flight::Record& record : history.records) calls += std::ssize(record.calls);
  for (size_t index = 0; index < events.size(); ++index) {
    const tools::Field event = events.at(index);
    if (event["ph"].string() != "X") continue;
    --calls;
    require(event["ts"].number() >= 0 && event["dur"].number() >= 0, "no slice runs backwards");
  }
  require(calls == 0, "the timeline has each call once");
}

void check_json(const std::vector<std::string>& files, const std::string& json,
                const flight::Divergence& found) {
  require(tools::Field::parse(json)["culprits"].integers() == found.culprits,
          "the JSON reads back");
  int left_out = 0;
  std::vector<flight::Record> reversed = read_all(files, left_out);
  std::ranges::reverse(reversed);
  const flight::History again = flight::merge_records(std::move(reversed)).value();
  require(flight::json_report(again, flight::find_divergence(again),
                              flight::find_lateness(again)) == json,
          "the order of the files changes nothing");
}

std::string joined(const MadeJob& job) {
  std::string files;
  for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
    if (job.ranks[rank].has_file) files.append(job.file(rank)).push_back(kNextFile);
  }
  return files;
}

}  // namespace

std::vector<std::string> seeds() {
  MadeJob lost = MadeJob::mesh(2, 2);
  lost.ranks[3].has_file = false;
  lost.call(0, "dp", {10, 40, test::kLostRank});
  lost.call(1, "tp", {10, 10, "REFUSED", ""});
  lost.call(2, "tp", {20, 2 * kSecond, "ABORTED"});

  MadeJob messages = MadeJob::flat(2);
  messages.all_call("world", {.called = 1, .finished = 2, .sender = 0, .receiver = 1});
  messages.all_call("world", {.called = 3, .finished = 4, .line = 11});
  messages.call(0, "world", {.called = 5, .sender = 0, .receiver = 0});
  messages.call(1, "world", {.called = 6, .sender = 1, .receiver = 0});

  MadeJob late = MadeJob::flat(2);
  late.ranks[1] = {.host = "node1", .clock_lead = kSecond, .ring_size = 10};
  for (int64_t start = 0; start < 11'000; start += 1000) {
    late.call(0, "world", {start, start + 600});
    late.call(1, "world", {start + 500, start + 600});
  }
  return {joined(test::mismatched_job()), joined(test::deadlocked_job()), joined(lost),
          joined(messages), joined(late)};
}

bool check(std::string_view input) {
  const std::vector<std::string> files = split(input, kNextFile);
  int left_out = 0;
  const absl::StatusOr<flight::History> history = flight::merge_records(read_all(files, left_out));
  if (!history.ok()) return false;
  const flight::Divergence found = flight::find_divergence(*history);
  const flight::Lateness lateness = flight::find_lateness(*history);
  check_divergence(*history, found);
  for (const std::string& line : split(flight::text_report(*history, found, lateness), '\n')) {
    require(tools::printable(line) == line, "the text is fit for a terminal");
  }
  // These cost several times all the rest, so they take turns.
  if (input.size() % 8 == 0) check_timeline(*history);
  if (input.size() % 8 == 1)
    check_json(files, flight::json_report(*history, found, lateness), found);
  return left_out == 0 && history->flaws.empty();
}

}  // namespace funcol::fuzz::trace_files
