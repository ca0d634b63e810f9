#include "trace/clocks.h"

#include <algorithm>

namespace funcol::tools::flight {
namespace {

// For each host and each of its neighbours, how much later the neighbour finished their calls.
using FinishGaps = std::vector<std::map<int, std::vector<int64_t>>>;

int64_t within_time(int64_t time) { return std::clamp(time, -kEndOfTime, kEndOfTime); }

FinishGaps gather_gaps(const History& history, const std::vector<int>& host_of_rank, size_t hosts) {
  FinishGaps gaps(hosts);
  for (const auto& [key, queue] : history.queues) {
    for (const auto& [number, meeting] : queue.meetings) {
      std::map<int, int64_t> first_finish;
      for (const RecordedCall* call : meeting) {
        if (call->state != CallState::kOk) continue;
        int64_t& finish =
            first_finish.try_emplace(host_of_rank[call->rank], kEndOfTime).first->second;
        finish = std::min(finish, call->finished_ns);
      }
      for (const auto& [host, finish] : first_finish) {
        const auto& [anchor, anchor_finish] = *first_finish.begin();
        if (host == anchor) continue;
        gaps[anchor][host].push_back(finish - anchor_finish);
        gaps[host][anchor].push_back(anchor_finish - finish);
      }
    }
  }
  return gaps;
}

// Gives a lead to each host that calls link to `first`, which keeps its clock.
void spread_leads(int first, const FinishGaps& gaps, std::vector<std::optional<int64_t>>& leads) {
  leads[first] = 0;
  std::vector<int> reached = {first};
  for (size_t next = 0; next < reached.size(); ++next) {
    const int host = reached[next];
    for (const auto& [neighbour, samples] : gaps[host]) {
      if (leads[neighbour]) continue;
      leads[neighbour] = within_time(*leads[host] + median(samples));
      reached.push_back(neighbour);
    }
  }
}

}  // namespace

void align_clocks(History& history) {
  std::map<std::string, int> hosts;
  std::vector<int> host_of_rank(history.size);
  for (const Record& record : history.records) {
    host_of_rank[record.header.rank] =
        hosts.try_emplace(record.header.host, hosts.size()).first->second;
  }
  if (hosts.size() < 2) return;

  const FinishGaps gaps = gather_gaps(history, host_of_rank, hosts.size());
  std::vector<std::optional<int64_t>> leads(hosts.size());
  spread_leads(0, gaps, leads);
  for (const auto& [name, host] : hosts) {
    // A record that lost its header has no host's name.
    if (!name.empty()) history.clock_leads[name] = leads[host];
  }
  // The other hosts can at least be aligned among themselves.
  for (size_t host = 1; host < hosts.size(); ++host) {
    if (!leads[host]) spread_leads(host, gaps, leads);
  }
  for (Record& record : history.records) {
    const int64_t lead = *leads[host_of_rank[record.header.rank]];
    record.header.written_ns = within_time(record.header.written_ns - lead);
    for (RecordedCall& call : record.calls) {
      call.called_ns = within_time(call.called_ns - lead);
      call.finished_ns = within_time(call.finished_ns - lead);
    }
  }
}

int64_t median(std::vector<int64_t> values) {
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace funcol::tools::flight
