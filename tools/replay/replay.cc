#include "replay/replay.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <optional>
#include <utility>

#include "base/status.h"
#include "common/command.h"
#include "common/interruption.h"
#include "common/json.h"
#include "common/output.h"
#include "workload/case.h"

namespace funcol::tools {
namespace {

using detail::text;

struct Entry {
  std::string file;
  CaseLine line;
  std::string id;
  std::optional<int> peer_collectives = {};
  // The mesh's number, in the order of first appearance, and the line's number over all files.
  std::pair<size_t, int64_t> order = {};

  std::string place() const { return text(file, ":", line.number, ": "); }
};

// Prints each failure as it comes, or else one JSON object at the end.
struct Scoreboard {
  void record(const Entry& entry, const Verdict& verdict) {
    if (entry.peer_collectives && verdict.collectives) {
      compared = true;
      collectives += *verdict.collectives;
      peer_collectives += *entry.peer_collectives;
    }
    const std::string place = entry.place() + (entry.id.empty() ? "" : entry.id + ": ");
    if (verdict.interrupted()) return say(place + verdict.message);
    --not_run;
    if (verdict.passed()) {
      ++passed;
    } else {
      fail(verdict, place,
           Json::object({{"file", entry.file}, {"line", entry.line.number}, {"id", entry.id}}));
    }
  }

  void fail(const Verdict& verdict, const std::string& place = "", Json failure = Json::object()) {
    if (!json) say(place + verdict.message);
    add_verdict(failure, verdict);
    failures.push_back(std::move(failure));
  }

  void say(const std::string& line) const {
    (json ? std::cerr : std::cout) << printable(line) << std::endl;
  }

  int conclude() const {
    const int signal = interruption();
    if (json) {
      Json report = Json::object().set("passed", passed).set("failed", failures.size());
      report.set("not_run", not_run).set("interrupted", signal != 0).set("stopped", stopped);
      report.set("collectives", collectives).set("peer_collectives", peer_collectives);
      if (platform) report.set("backend", platform->backend).set("device", platform->device);
      std::cout << report.set("failures", failures).text() << std::endl;
    } else {
      if (platform) std::cout << "Ran on " << describe(*platform) << '\n';
      if (compared) {
        std::cout << "Collectives: " << collectives << " issued, against " << peer_collectives
                  << " in peer_collectives\n";
      }
      std::cout << passed << " passed, " << failures.size() << " failed"
                << (signal != 0 || stopped ? text(", ", not_run, " not run") : "") << std::endl;
    }
    if (!failures.empty()) return kExitCheckFailed;
    return signal != 0 ? 128 + signal : kExitGood;
  }

  bool json = false;
  // Whether reading ended at kMaxBrokenLines.
  bool stopped = false;
  // The lines that were read, and have neither passed nor failed.
  int64_t not_run = 0;
  // Unset until ranks have started.
  std::optional<Platform> platform = {};
  int64_t passed = 0;
  std::vector<Json> failures = {};
  // Totals over the cases that have both an issued count and a `peer_collectives`.
  bool compared = false;
  int64_t collectives = 0;
  int64_t peer_collectives = 0;
};

struct Entries {
  bool has_too_many_broken() const { return std::ssize(broken) >= kMaxBrokenLines; }

  int64_t lines = 0;
  std::map<int, std::vector<Entry>> by_world_size;
  std::vector<std::pair<Entry, absl::Status>> broken;
};

// The cases of one mesh come together, since a job keeps only its last mesh, and on NCCL a new mesh
// takes seconds.
absl::StatusOr<Entries> read_entries(const std::vector<std::string>& files) {
  Entries entries;
  std::map<MeshSpec, size_t> mesh_numbers;
  for (const std::string& file : files) {
    const int64_t lines_before = entries.lines;
    FUNCOL_RETURN_IF_ERROR(read_case_lines(file, [&](CaseLine line) {
      ++entries.lines;
      ParsedLine parsed = parse_case(line.text);
      if (!parsed.outcome.ok()) {
        entries.broken.emplace_back(Entry{file, {line.number, ""}, std::move(parsed.id)},
                                    parsed.outcome.status());
        return !entries.has_too_many_broken();
      }
      const MeshSpec& mesh = parsed.outcome->mesh;
      const std::pair order(mesh_numbers.try_emplace(mesh, mesh_numbers.size()).first->second,
                            entries.lines);
      entries.by_world_size[mesh.size()].push_back(
          {file, std::move(line), std::move(parsed.id), parsed.outcome->peer_collectives, order});
      return true;
    }));
    if (entries.lines == lines_before) return detail::invalid(file, " has no cases");
    if (entries.has_too_many_broken()) break;
  }
  for (auto& [ranks, cases] : entries.by_world_size) std::ranges::sort(cases, {}, &Entry::order);
  return entries;
}

}  // namespace

int replay(const ReplayOptions& options, Job& job) {
  const absl::StatusOr<Entries> entries = read_entries(options.files);
  if (!entries.ok()) return complain(entries.status(), kExitBadUsage);
  catch_interruptions();
  Scoreboard score = {
      .json = options.json, .stopped = entries->has_too_many_broken(), .not_run = entries->lines};
  for (const auto& [entry, cause] : entries->broken) {
    score.record(entry, verdict_of(Verdict::Kind::kInvalidCase, cause));
  }
  if (score.stopped) {
    score.say(text(entries->broken.back().first.place(), "stopped at the limit of ",
                   kMaxBrokenLines, " broken lines; the rest was not read"));
  }
  for (const auto& [ranks, cases] : entries->by_world_size) {
    if (score.stopped || interruption() != 0) break;
    const absl::StatusOr<Platform> started = job.start(ranks);
    if (is_bad_request(started.status())) return complain(started.status(), kExitBadUsage);
    if (started.ok()) score.platform = *started;
    for (const Entry& entry : cases) {
      if (interruption() != 0) break;
      score.record(entry, started.ok() ? job.run(entry.line.text)
                                       : verdict_of(Verdict::Kind::kLostRank, started.status()));
    }
    const absl::Status ended = job.stop();
    if (!ended.ok()) score.fail(verdict_of(Verdict::Kind::kLostRank, ended));
  }
  return score.conclude();
}

}  // namespace funcol::tools
