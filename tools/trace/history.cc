#include "trace/history.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/status.h"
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
    if (header.rank >= history.size || (header.size > 0 && header.size != history.size)) {
      history.flaws.push_back({record.path,
                               {0, text("left out, since it does not fit the others' world of ",
                                        history.size, " ranks")}});
    } else if (!history.records.empty() && history.records.back().header.rank == header.rank) {
      history.flaws.push_back({record.path,
                               {0, text("left out, since rank ", header.rank, " also has ",
                                        history.records.back().path)}});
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
          {0, text("the ranks of group ", hex_key(group.key), " do not fit the other files")});
    }
  }
}

void drop_calls_without_group(History& history) {
  std::map<uint64_t, std::vector<int>> members;
  for (const auto& [key, group] : history.groups) std::ranges::sort(members[key] = group.ranks);
  for (Record& record : history.records) {
    const size_t dropped = std::erase_if(record.calls, [&](const RecordedCall& call) {
      const auto group = members.find(call.queue.group);
      const auto has = [&](int rank) { return std::ranges::binary_search(group->second, rank); };
      return group == members.end() || !has(call.rank) ||
             (call.queue.is_messages() && !(has(call.queue.sender) && has(call.queue.receiver)));
    });
    if (dropped == 0) continue;
    record.flaws.push_back({0, text("no group fits ", dropped, " of its calls")});
  }
}

void drop_repeated_calls(Record& record) {
  std::map<std::pair<QueueKey, int64_t>, int> seen;
  const size_t dropped = std::erase_if(record.calls, [&](const RecordedCall& call) {
    const bool to_itself = call.queue.is_messages() && call.queue.sender == call.queue.receiver;
    return ++seen[{call.queue, call.number}] > (to_itself ? 2 : 1);
  });
  if (dropped == 0) return;
  record.flaws.push_back({0, text("an earlier call has the number of ", dropped, " of its calls")});
}

// The calls come in the order of their ranks. The keys are copied, since millions of calls that are
// compared through pointers miss the cache.
void sort_calls(std::vector<const RecordedCall*>& calls) {
  std::vector<std::pair<int64_t, size_t>> order;
  order.reserve(calls.size());
  for (const RecordedCall* call : calls) order.emplace_back(call->number, order.size());
  std::ranges::sort(order);
  const std::vector<const RecordedCall*> by_rank = calls;
  for (size_t index = 0; index < calls.size(); ++index) calls[index] = by_rank[order[index].second];
}

void fill_queues(History& history) {
  for (const Record& record : history.records) {
    for (const RecordedCall& call : record.calls) {
      RecordedQueue& queue = history.queues[call.queue];
      queue.calls.push_back(&call);
      int64_t& reached = queue.reached.try_emplace(queue.reached.end(), call.rank)->second;
      reached = std::max(reached, call.number);
    }
  }
  for (auto& [key, queue] : history.queues) {
    queue.members = key.is_messages() ? std::vector{key.sender, key.receiver}
                                      : history.groups.at(key.group).ranks;
    std::ranges::sort(queue.members);
    sort_calls(queue.calls);
  }
}

}  // namespace

std::vector<Meeting> RecordedQueue::meetings() const {
  std::vector<Meeting> all;
  for (size_t first = 0, end = 0; first < calls.size(); first = end) {
    while (end < calls.size() && calls[end]->number == calls[first]->number) ++end;
    all.emplace_back(&calls[first], end - first);
  }
  return all;
}

const Record* History::record_of(int rank) const {
  const auto found = std::ranges::lower_bound(
      records, rank, {}, [](const Record& record) { return record.header.rank; });
  return found != records.end() && found->header.rank == rank ? &*found : nullptr;
}

std::vector<int> History::ranks_without_record() const {
  std::vector<int> ranks;
  auto next = records.begin();
  for (int rank = 0; rank < size; ++rank) {
    if (next != records.end() && next->header.rank == rank) {
      ++next;
    } else {
      ranks.push_back(rank);
    }
  }
  return ranks;
}

Meeting History::meeting_of(const RecordedCall& call) const {
  const std::vector<const RecordedCall*>& calls = queues.at(call.queue).calls;
  const auto first = std::ranges::lower_bound(calls, call.number, {}, &RecordedCall::number);
  const auto end = std::ranges::upper_bound(calls, call.number, {}, &RecordedCall::number);
  return {&*first, static_cast<size_t>(end - first)};
}

absl::StatusOr<History> merge_records(std::vector<Record> records) {
  History history;
  history.size = most_common_size(records);
  if (history.size == 0) return detail::invalid("no record has a header that can be read");
  history.world = records.front().header.world;
  keep_one_for_each_rank(std::move(records), history);
  merge_groups(history);
  drop_calls_without_group(history);
  for (Record& record : history.records) {
    drop_repeated_calls(record);
    for (const Flaw& flaw : record.flaws) history.flaws.push_back({record.path, flaw});
  }
  fill_queues(history);
  align_clocks(history);
  return history;
}

std::string name_worlds(const std::vector<uint64_t>& worlds) {
  constexpr size_t kMostNamed = 4;
  std::string names;
  for (size_t index = 0; index < std::min(worlds.size(), kMostNamed); ++index) {
    names += text(index == 0 ? "" : ", ", hex_key(worlds[index]));
  }
  if (worlds.size() > kMostNamed) names += text(" and ", worlds.size() - kMostNamed, " more");
  return names;
}

}  // namespace funcol::tools::flight
