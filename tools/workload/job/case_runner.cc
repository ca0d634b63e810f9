#include "workload/job/case_runner.h"

#include <absl/cleanup/cleanup.h>
#include <malloc.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <utility>

#include "base/status.h"
#include "common/output.h"
#include "funcol/process_group/allocator.h"
#include "funcol/trace.h"
#include "workload/compare.h"
#include "workload/job/case_folder.h"

namespace funcol::tools {
namespace {

using detail::text;
using enum Verdict::Kind;

// Between cases the driver may be reading a slow pipe.
constexpr absl::Duration kLongestPause = absl::Minutes(10);

// Random sizes fill any cache in the end, and until then a leak could hide in its growth.
constexpr int64_t kCacheLimit = int64_t{32} << 20;
constexpr int64_t kCasesBetweenTrims = 16;

// A leak could also hide in glibc's heap, which keeps much of what the largest case so far has
// freed.
void return_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Buffer text_buffer(std::string& bytes) { return {bytes.data(), std::ssize(bytes), DType::kUInt8}; }

// Lengths travel through the library under test, so they may be anything.
absl::Status check_length(int64_t length) {
  if (length >= 0 && length <= kMaxCaseLineBytes) return absl::OkStatus();
  return absl::DataLossError(text("a message between ranks came with a length of ", length));
}

// Sets `collectives` to the number of collectives that the case issued among several ranks.
absl::Status run_and_count(const Case& parsed, const DeviceMesh& mesh, int rank,
                           const std::string& folder, std::optional<int>& collectives) {
  const TraceScope scope;
  absl::Status status = parsed.body(mesh, rank, folder);
  const Trace trace = scope.trace();
  collectives = static_cast<int>(std::ranges::count_if(trace.calls(), [](const TracedCall& call) {
    return call.collective && call.ranks->size() > 1;
  }));
  if (!status.ok() || collectives <= parsed.peer_collectives) return status;
  return wrong_result("issued ", counted(*collectives, "collective"), ", but peer_collectives is ",
                      *parsed.peer_collectives);
}

Verdict summarise(const std::vector<Verdict>& verdicts) {
  Verdict summary = *std::ranges::max_element(verdicts, {}, &Verdict::kind);
  const auto failed = std::ssize(verdicts) - std::ranges::count(verdicts, kPassed, &Verdict::kind);
  if (failed > 1 && summary.rank >= 0) summary.message += text("; ", failed, " ranks failed");
  summary.collectives = std::ranges::max_element(verdicts, {}, &Verdict::collectives)->collectives;
  return summary;
}

}  // namespace

CaseRunner::CaseRunner(const ProcessGroup& world, JobOptions options)
    : world_(world), options_(std::move(options)) {
  set_host_cache_limit(kCacheLimit);
}

void CaseRunner::lead(const MessageSocket& driver) {
  bool lost = false;
  const auto run = [&](const std::string& request) -> Verdict {
    if (lost) return {kLostRank, -1, "not run, since the job has lost a rank"};
    const std::string folder = request.substr(0, request.find('\0'));
    const std::string line = request.substr(folder.size() + 1);
    const absl::Status shared = share_line(line).status();
    const absl::StatusOr<Verdict> verdict =
        shared.ok() ? run_together(parse_case(line).outcome, folder) : shared;
    lost = !verdict.ok();
    return lost ? verdict_of(kLostRank, verdict.status()) : *verdict;
  };
  while (true) {
    const absl::StatusOr<std::string> request = driver.receive(absl::InfiniteDuration());
    if (!request.ok() || !driver.send(encode(run(*request))).ok()) break;
  }
  // If this fails the other ranks have seen the same error, and have stopped following.
  if (!lost) share_line("").IgnoreError();
}

absl::Status CaseRunner::follow() {
  std::string id;
  absl::Status status;
  while (status.ok()) {
    const absl::StatusOr<std::string> line = share_line("");
    status = line.status();
    if (!status.ok()) break;
    if (line->empty()) return status;
    const ParsedLine parsed = parse_case(*line);
    id = parsed.id;
    status = run_together(parsed.outcome, "").status();
  }
  return detail::with_context(
      status, text("rank ", world_.rank(), " lost the job; its last case was ", Json(id).text()));
}

absl::StatusOr<std::string> CaseRunner::share_line(std::string line) const {
  const absl::Duration pause = world_.rank() == 0 ? absl::ZeroDuration() : kLongestPause;
  const BufferOptions options = {.timeout = options_.verdict_timeout() + pause};
  std::array<int64_t, 1> length = {std::ssize(line)};
  FUNCOL_RETURN_IF_ERROR(world_.broadcast(as_buffer(length), as_buffer(length), 0, options).wait());
  FUNCOL_RETURN_IF_ERROR(check_length(length[0]));
  line.resize(length[0]);
  FUNCOL_RETURN_IF_ERROR(world_.broadcast(text_buffer(line), text_buffer(line), 0, options).wait());
  return line;
}

absl::StatusOr<Verdict> CaseRunner::run_together(const absl::StatusOr<Case>& parsed,
                                                 std::string folder) {
  // A job that falls apart may have lost its driver too.
  bool job_lost = true;
  const absl::Cleanup on_loss = [&] {
    if (job_lost) remove_case_folder(folder);
  };
  Verdict ready;
  if (parsed.ok() && parsed->needs_folder) {
    FUNCOL_ASSIGN_OR_RETURN(ready, share_folder(folder, parsed->mesh.size()));
  }
  if (!ready.passed()) return ready;
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<Verdict> verdicts,
                          share_verdicts(run_here(parsed, folder)));
  job_lost = false;
  if (++cases_run_ % kCasesBetweenTrims == 0) return_freed_memory();
  Verdict summary = summarise(verdicts);
  if (!summary.passed()) {
    // The mesh's groups may have failed, and a failed group stays so.
    mesh_.reset();
    spec_ = {};
  }
  return summary;
}

absl::StatusOr<Verdict> CaseRunner::share_folder(std::string& folder, int ranks) const {
  const int rank = world_.rank();
  std::string problem(rank == 0 ? make_case_folder(folder).message() : "");
  FUNCOL_ASSIGN_OR_RETURN(folder, share_line(folder));
  if (problem.empty() && rank < ranks && !sees_case_folder(folder)) {
    problem = text("rank ", rank, " does not see what rank 0 puts in ",
                   std::filesystem::path(folder).parent_path().string());
  }
  problem += problem.empty() ? "" : "; give --shared-folder a folder that all ranks share";
  FUNCOL_ASSIGN_OR_RETURN(
      const std::vector<Verdict> verdicts,
      share_verdicts(problem.empty() ? Verdict() : Verdict{kNoSharedFolder, rank, problem}));
  return *std::ranges::max_element(verdicts, {}, &Verdict::kind);
}

Verdict CaseRunner::run_here(const absl::StatusOr<Case>& parsed, const std::string& folder) {
  if (!parsed.ok()) return verdict_of(kInvalidCase, parsed.status());
  if (parsed->mesh.size() > size()) {
    return {kInvalidCase, -1,
            text("the case needs ", parsed->mesh.size(), " ranks, but the job has ", size())};
  }
  absl::Status status = use_mesh(parsed->mesh);
  std::optional<int> collectives;
  if (status.ok() && mesh_) {
    status = parsed->peer_collectives
                 ? run_and_count(*parsed, *mesh_, world_.rank(), folder, collectives)
                 : parsed->body(*mesh_, world_.rank(), folder);
    if (parsed->check_usable) status.Update(parsed->check_usable(*mesh_));
  }
  Verdict verdict = verdict_on_rank(world_.rank(), status);
  verdict.collectives = collectives;
  return verdict;
}

absl::Status CaseRunner::use_mesh(const MeshSpec& spec) {
  if (spec == spec_) return absl::OkStatus();
  mesh_.reset();
  spec_ = spec;
  std::vector<int> ranks(spec.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  FUNCOL_ASSIGN_OR_RETURN(const std::optional<ProcessGroup> members,
                          world_.subgroup(ranks, {.timeout = options_.verdict_timeout()}));
  if (members) {
    FUNCOL_ASSIGN_OR_RETURN(mesh_, create_mesh(*members, spec, options_.timeout));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<Verdict>> CaseRunner::share_verdicts(const Verdict& own) const {
  constexpr size_t kLongestVerdict = 1 << 14;
  const BufferOptions options = {.timeout = options_.verdict_timeout()};
  std::string mine = encode(own).substr(0, kLongestVerdict);
  const std::array<int64_t, 1> length = {std::ssize(mine)};
  std::vector<int64_t> lengths(size());
  FUNCOL_RETURN_IF_ERROR(world_.all_gather(as_buffer(length), as_buffer(lengths), options).wait());
  for (const int64_t each : lengths) FUNCOL_RETURN_IF_ERROR(check_length(each));
  mine.resize(std::ranges::max(lengths));
  std::string all(mine.size() * size(), '\0');
  FUNCOL_RETURN_IF_ERROR(world_.all_gather(text_buffer(mine), text_buffer(all), options).wait());
  std::vector<Verdict> verdicts(size());
  for (int rank = 0; rank < size(); ++rank) {
    verdicts[rank] =
        decode_verdict(std::string_view(all).substr(rank * mine.size(), lengths[rank]));
  }
  return verdicts;
}

}  // namespace funcol::tools
