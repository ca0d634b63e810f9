#include "trace/history.h"

#include <absl/strings/str_join.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/status.h"
#include "diagnostics/record_format.h"
#include "trace/clocks.h"

namespace funcol::tools::flight {
namespace {

using detail::text;

// 0 if no record has a header.
int most_common_size(const std::vector<Record>& records) {
  std::map<int, int> votes;
  for (const Record& record : records) {
    if (record.header.size > 0) ++votes[record.header.size];
  }
  std::pair<int, int> best;
  for (const auto& [size, count] : votes) best = std::max(best, {count, size});
  return best.second;
}

void keep_one_for_each_rank(std::vector<Record> records, History& history) {
  const auto order = [](const Record& record) {
    return std::tuple(record.header.rank, -record.header.written_ns, record.flaws.size(),
                      std::string_view(record.path));
  };
  std::ranges::sort(records, {}, order);
  for (Record& record : records) {
    const Header& header = record.header;
    const auto leave_out = [&](const auto&... why) {
      history.flaws.push_back({.cause = text("left out, since ", why...), .path = record.path});
    };
    if (header.rank >= history.size || (header.size > 0 && header.size != history.size)) {
      leave_out("it does not fit the others' world of ", history.size, " ranks");
    } else if (!history.records.empty() && history.records.back().header.rank == header.rank) {
      leave_out("rank ", header.rank, " also has ", history.records.back().path);
    } else {
      history.records.push_back(std::move(record));
    }
  }
}

// Each group is as most of its members have it.
void merge_groups(History& history) {
  std::map<std::pair<uint64_t, std::vector<int>>, int> votes;
  std::map<uint64_t, int> most_votes;
  for (const Record& record : history.records) {
    for (const RecordedGroup& group : record.groups) {
      if (std::ranges::max(group.ranks) >= history.size) continue;
      const int count = ++votes[{group.key, group.ranks}];
      if (count <= most_votes[group.key]) continue;
      most_votes[group.key] = count;
      RecordedGroup& known = history.groups[group.key];
      if (known.ranks != group.ranks) known = group;
    }
  }
  for (Record& record : history.records) {
    for (const RecordedGroup& group : std::exchange(record.groups, {})) {
      const auto known = history.groups.find(group.key);
      if (known != history.groups.end() && known->second.ranks == group.ranks) continue;
      record.flaws.push_back(
          {text("the ranks of group ", detail::hex_id(group.key), " do not fit the other files")});
    }
  }
  for (auto& [key, group] : history.groups) std::ranges::sort(group.ranks);
}

void drop_calls_without_group(const History& history, Record& record) {
  const size_t dropped = std::erase_if(record.calls, [&](const RecordedCall& call) {
    const auto group = history.groups.find(call.queue.group);
    const auto has = [&](int rank) {
      return std::ranges::binary_search(group->second.ranks, rank);
    };
    return group == history.groups.end() || !has(call.rank) ||
           (call.queue.is_pair() && !(has(call.queue.sender) && has(call.queue.receiver)));
  });
  if (dropped > 0) record.flaws.push_back({text("no group fits ", dropped, " of its calls")});
}

void drop_repeated_calls(Record& record) {
  std::map<std::pair<QueueKey, int64_t>, int> seen;
  const size_t dropped = std::erase_if(record.calls, [&](const RecordedCall& call) {
    const bool to_itself = call.queue.is_messages() && call.queue.sender == call.queue.receiver;
    return ++seen[{call.queue, call.number}] > (to_itself ? 2 : 1);
  });
  if (dropped == 0) return;
  record.flaws.push_back({text("an earlier call has the number of ", dropped, " of its calls")});
}

void fill_queues(History& history) {
  for (const Record& record : history.records) {
    for (const RecordedCall& call : record.calls) {
      RecordedQueue& queue = history.queues[call.queue];
      queue.meetings[call.number].push_back(&call);
      int64_t& reached = queue.reached.try_emplace(queue.reached.end(), call.rank)->second;
      reached = std::max(reached, call.number);
    }
  }
  for (auto& [key, queue] : history.queues) {
    queue.members =
        key.is_pair() ? std::vector{key.sender, key.receiver} : history.groups.at(key.group).ranks;
    std::ranges::sort(queue.members);
  }
}

}  // namespace

const Record* History::record_of(int rank) const {
  const auto found = std::ranges::lower_bound(
      records, rank, {}, [](const Record& record) { return record.header.rank; });
  return found != records.end() && found->header.rank == rank ? &*found : nullptr;
}

std::vector<int> History::ranks_without_record() const {
  std::vector<int> ranks;
  for (int rank = 0; rank < size; ++rank) {
    if (record_of(rank) == nullptr) ranks.push_back(rank);
  }
  return ranks;
}

absl::StatusOr<History> merge_records(std::vector<Record> records) {
  History history;
  history.size = most_common_size(records);
  if (history.size == 0) return detail::invalid("no record has a header that can be read");
  history.world = records.front().header.world;
  keep_one_for_each_rank(std::move(records), history);
  merge_groups(history);
  for (Record& record : history.records) {
    drop_calls_without_group(history, record);
    drop_repeated_calls(record);
    for (const Flaw& flaw : record.flaws)
      history.flaws.push_back({flaw.cause, flaw.line, record.path});
  }
  fill_queues(history);
  align_clocks(history);
  return history;
}

std::string name_worlds(absl::Span<const std::string> worlds) {
  constexpr size_t kMostNamed = 4;
  return text(absl::StrJoin(worlds.subspan(0, kMostNamed), ", "),
              worlds.size() > kMostNamed ? text(" and ", worlds.size() - kMostNamed, " more") : "");
}

}  // namespace funcol::tools::flight
