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
#include "common/printable.h"
#include "workload/case.h"
#include "workload/case_file.h"

namespace funcol::tools {
namespace {

using detail::text;

struct Entry {
  std::string file;
  CaseLine line;
  std::string id;
  std::optional<int> peer_collectives = {};
  // Meshes are numbered as they first appear.
  size_t mesh_number = 0;
};

// Prints each failure as it comes, or else one JSON object at the end.
class Scoreboard {
 public:
  explicit Scoreboard(bool json) : json_(json) {}

  void record(const Entry& entry, const Verdict& verdict) {
    if (entry.peer_collectives && verdict.collectives) {
      compared_ = true;
      collectives_ += *verdict.collectives;
      peer_collectives_ += *entry.peer_collectives;
    }
    if (verdict.passed()) {
      ++passed_;
      return;
    }
    const std::string place =
        text(entry.file, ":", entry.line.number, ": ", entry.id, entry.id.empty() ? "" : ": ");
    if (verdict.interrupted()) {
      (json_ ? std::cerr : std::cout) << printable(place + verdict.message) << std::endl;
      record_not_run(1);
      return;
    }
    Json failure = Json::object().set("file", entry.file).set("line", entry.line.number);
    failure.set("id", entry.id);
    fail(std::move(failure), verdict, place);
  }

  void record_stop_at(const Entry& entry) {
    stopped_ = true;
    (json_ ? std::cerr : std::cout)
        << printable(text(entry.file, ":", entry.line.number, ": stopped at the limit of ",
                          kMaxBrokenLines, " broken lines; the rest was not read"))
        << std::endl;
  }

  void record_not_run(int64_t cases) { not_run_ += cases; }

  void record_outside_cases(const Verdict& verdict) { fail(Json::object(), verdict, ""); }

  void record_platform(const Platform& platform) { platform_ = platform; }

  int conclude() const {
    const int signal = interruption();
    if (json_) {
      Json report = Json::object().set("passed", passed_).set("failed", failures_.size());
      report.set("not_run", not_run_).set("interrupted", signal != 0).set("stopped", stopped_);
      report.set("collectives", collectives_).set("peer_collectives", peer_collectives_);
      if (platform_) report.set("backend", platform_->backend).set("device", platform_->device);
      std::cout << report.set("failures", failures_).text() << std::endl;
    } else {
      if (platform_) std::cout << "Ran on " << describe(*platform_) << '\n';
      if (compared_) {
        std::cout << "Collectives: " << collectives_ << " issued, against " << peer_collectives_
                  << " in peer_collectives\n";
      }
      std::cout << passed_ << " passed, " << failures_.size() << " failed"
                << (signal != 0 || stopped_ ? text(", ", not_run_, " not run") : "") << std::endl;
    }
    if (!failures_.empty()) return kExitCheckFailed;
    return signal != 0 ? 128 + signal : kExitGood;
  }

 private:
  void fail(Json failure, const Verdict& verdict, const std::string& place) {
    if (!json_) std::cout << printable(place + verdict.message) << std::endl;
    add_verdict(failure, verdict);
    failures_.push_back(std::move(failure));
  }

  bool json_;
  // Unset until ranks have started.
  std::optional<Platform> platform_;
  int64_t passed_ = 0;
  int64_t not_run_ = 0;
  bool stopped_ = false;
  std::vector<Json> failures_;
  // Totals over the cases that have both an issued count and a `peer_collectives`.
  bool compared_ = false;
  int64_t collectives_ = 0;
  int64_t peer_collectives_ = 0;
};

struct Entries {
  bool has_too_many_broken() const { return std::ssize(broken) >= kMaxBrokenLines; }

  std::map<int, std::vector<Entry>> by_world_size;
  std::vector<std::pair<Entry, absl::Status>> broken;
};

// The cases of one mesh come together, since a job keeps only its last mesh, and on NCCL a new mesh
// takes seconds.
absl::StatusOr<Entries> read_entries(const std::vector<std::string>& files) {
  Entries entries;
  std::map<MeshSpec, size_t> mesh_numbers;
  for (const std::string& file : files) {
    bool has_lines = false;
    FUNCOL_RETURN_IF_ERROR(read_case_lines(file, [&](CaseLine line) {
      has_lines = true;
      ParsedLine parsed = parse_case(line.text);
      if (!parsed.outcome.ok()) {
        entries.broken.emplace_back(Entry{file, {line.number, ""}, std::move(parsed.id)},
                                    parsed.outcome.status());
        return !entries.has_too_many_broken();
      }
      const MeshSpec& mesh = parsed.outcome->mesh;
      entries.by_world_size[mesh.size()].push_back(
          {file, std::move(line), std::move(parsed.id), parsed.outcome->peer_collectives,
           mesh_numbers.try_emplace(mesh, mesh_numbers.size()).first->second});
      return true;
    }));
    if (!has_lines) return detail::invalid(file, " has no cases");
    if (entries.has_too_many_broken()) break;
  }
  for (auto& [ranks, cases] : entries.by_world_size) {
    std::ranges::stable_sort(cases, {}, &Entry::mesh_number);
  }
  return entries;
}

}  // namespace

int replay(const ReplayOptions& options, Job& job) {
  const absl::StatusOr<Entries> entries = read_entries(options.files);
  if (!entries.ok()) return complain(entries.status(), kExitBadUsage);
  catch_interruptions();
  Scoreboard score(options.json);
  for (const auto& [entry, cause] : entries->broken) {
    score.record(entry, verdict_of(Verdict::Kind::kInvalidCase, cause));
  }
  const bool stopped_reading = entries->has_too_many_broken();
  if (stopped_reading) score.record_stop_at(entries->broken.back().first);
  for (const auto& [ranks, cases] : entries->by_world_size) {
    if (stopped_reading || interruption() != 0) {
      score.record_not_run(std::ssize(cases));
      continue;
    }
    const absl::StatusOr<Platform> started = job.start(ranks);
    if (is_bad_request(started.status())) return complain(started.status(), kExitBadUsage);
    if (started.ok()) score.record_platform(*started);
    for (const Entry& entry : cases) {
      if (interruption() != 0) {
        score.record_not_run(1);
        continue;
      }
      score.record(entry, started.ok() ? job.run(entry.line.text)
                                       : verdict_of(Verdict::Kind::kLostRank, started.status()));
    }
    if (const absl::Status stopped = job.stop(); !stopped.ok()) {
      score.record_outside_cases(verdict_of(Verdict::Kind::kLostRank, stopped));
    }
  }
  return score.conclude();
}

}  // namespace funcol::tools
