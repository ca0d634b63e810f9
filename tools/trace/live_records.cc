#include "trace/live_records.h"

#include <absl/strings/ascii.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <map>
#include <set>
#include <utility>

#include "base/lists.h"
#include "base/status.h"
#include "diagnostics/record_folder.h"
#include "launch/running_ranks.h"
#include "launch/supervisor.h"

namespace funcol::tools::flight {
namespace {

using detail::hex_id;
using detail::text;

std::optional<uid_t> user_of(pid_t pid) {
  struct stat found = {};
  if (stat(text("/proc/", pid).c_str(), &found) != 0) return std::nullopt;
  return found.st_uid;
}

std::vector<RunningRank> ranks_of_user(std::optional<uid_t> user) {
  std::vector<pid_t> processes = list_processes();
  std::erase_if(processes, [&](pid_t pid) { return user_of(pid) != user; });
  return find_running_ranks(processes);
}

// The ranks of the worlds that `pid` or its descendants are in.
absl::StatusOr<std::vector<RunningRank>> ranks_of_job(pid_t pid) {
  if (access(text("/proc/", pid, "/fd").c_str(), R_OK) != 0) {
    if (errno == ENOENT) return absl::NotFoundError(text("there is no process ", pid));
    return absl::PermissionDeniedError(
        text("only the user of process ", pid, ", or root, may examine it"));
  }
  std::vector<pid_t> family = descendants_of(pid);
  family.insert(family.begin(), pid);
  std::vector<RunningRank> ranks = find_running_ranks(family);
  if (ranks.empty()) {
    return absl::NotFoundError(
        text("neither process ", pid, " nor a descendant is a rank that has finished init(); ",
             "where a daemon starts the ranks, as for srun, use --live on their host"));
  }
  std::map<uint64_t, int> found;
  for (const RunningRank& rank : ranks) ++found[rank.owner.world];
  const auto is_whole = [&](const auto& rank) {
    return found[rank.owner.world] == rank.owner.size;
  };
  if (std::ranges::all_of(ranks, is_whole)) return ranks;
  ranks = ranks_of_user(user_of(ranks.front().pid));
  std::erase_if(ranks, [&](const RunningRank& rank) { return !found.contains(rank.owner.world); });
  return ranks;
}

absl::StatusOr<std::vector<RunningRank>> choose_ranks(const LiveOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(std::vector<RunningRank> ranks,
                          options.pid ? ranks_of_job(*options.pid) : ranks_of_user(geteuid()));
  if (ranks.empty()) {
    return absl::NotFoundError("this user has no rank on this host that has finished init()");
  }
  std::set<std::string> running;
  for (const RunningRank& rank : ranks) running.insert(hex_id(rank.owner.world));
  std::erase_if(ranks, [start = absl::AsciiStrToLower(options.world)](const RunningRank& rank) {
    return !hex_id(rank.owner.world).starts_with(start);
  });
  if (!ranks.empty()) return ranks;
  return detail::invalid("--world ", options.world, " fits none of ",
                         name_worlds(std::vector(running.begin(), running.end())));
}

// What the ranks of one world have answered.
struct WorldAnswers {
  void add(const RunningRank& rank, const absl::StatusOr<std::string>& answer) {
    asked.insert(rank.owner.rank);
    const std::string source = text("process ", rank.pid);
    absl::StatusOr<Record> record = answer.ok() ? parse_record(*answer) : answer.status();
    if (record.ok()) {
      record->path = source;
      records.push_back(*std::move(record));
      return;
    }
    silences.push_back(
        {.cause = text("rank ", rank.owner.rank, " did not answer: ", record.status().message()),
         .path = source});
  }

  absl::StatusOr<History> merge(uint64_t world) && {
    if (records.empty()) {
      return absl::UnavailableError(text("no rank of world ", hex_id(world), " answered; ",
                                         silences.front().path, ": ", silences.front().cause));
    }
    FUNCOL_ASSIGN_OR_RETURN(History history, merge_records(std::move(records)));
    std::vector<int> elsewhere = history.ranks_without_record();
    std::erase_if(elsewhere, [&](int rank) { return asked.contains(rank); });
    if (!elsewhere.empty()) {
      const std::string cause =
          text("no process here is ", detail::name_ranks(elsewhere),
               ". A rank on another host is not asked, and so looks lost: run `funcol trace ",
               "--live --save DIR` on each host, and then `funcol trace DIR` on all the files");
      silences.insert(silences.begin(), {.cause = cause, .path = "this host"});
    }
    history.flaws.insert(history.flaws.begin(), silences.begin(), silences.end());
    return history;
  }

  std::set<int> asked;
  std::vector<Record> records;
  std::vector<Flaw> silences;
};

}  // namespace

absl::StatusOr<std::vector<absl::StatusOr<History>>> load_live_histories(
    const LiveOptions& options) {
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<RunningRank> ranks, choose_ranks(options));
  // Each rank takes a descriptor.
  allow_all_descriptors();
  const std::vector<absl::StatusOr<std::string>> answers = fetch_records(ranks);
  std::map<uint64_t, WorldAnswers> worlds;
  for (size_t index = 0; index < ranks.size(); ++index) {
    const detail::RecordOwner& owner = ranks[index].owner;
    worlds[owner.world].add(ranks[index], answers[index]);
    if (options.folder.empty() || !answers[index].ok()) continue;
    FUNCOL_RETURN_IF_ERROR(
        detail::save_record(options.folder, hex_id(owner.world), owner.rank, *answers[index])
            .status());
  }
  std::vector<absl::StatusOr<History>> histories;
  histories.reserve(worlds.size());
  for (auto& [id, world] : worlds) histories.push_back(std::move(world).merge(id));
  return histories;
}

}  // namespace funcol::tools::flight
