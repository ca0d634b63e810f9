// The records of one world, merged.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <map>
#include <string>
#include <vector>

#include "trace/record.h"

namespace funcol::tools::flight {

// The ranks' calls that have one number in one queue, by rank. Never empty.
using Meeting = absl::Span<const RecordedCall* const>;

struct RecordedQueue {
  // Ascending.
  std::vector<int> members;
  // By number.
  std::map<int64_t, std::vector<const RecordedCall*>> meetings;
  // For each rank that has calls here, the highest number.
  std::map<int, int64_t> reached;
};

struct History {
  uint64_t world = 0;
  int size = 0;
  // By rank, without the ranks that have none. Times are on the clock of the first record's host.
  std::vector<Record> records;
  // Each group's ranks are ascending.
  std::map<uint64_t, RecordedGroup> groups;
  std::map<QueueKey, RecordedQueue> queues;

  std::vector<Flaw> flaws;
  // How far each host's clock was ahead; none if no finished call links it to the first host.
  std::map<std::string, std::optional<int64_t>> clock_leads;
  // The ids of the worlds whose records lay beside this world's, newest first.
  std::vector<std::string> other_worlds;

  // Null if the rank has no record.
  const Record* record_of(int rank) const;
  std::vector<int> ranks_without_record() const;
  Meeting meeting_of(const RecordedCall& call) const {
    return queues.at(call.queue).meetings.at(call.number);
  }
};

// The records are of one world. Whatever contradicts the rest is left out, and noted as a flaw.
absl::StatusOr<History> merge_records(std::vector<Record> records);

// The worlds' ids; a long list ends with how many more there are.
std::string name_worlds(absl::Span<const std::string> worlds);

}  // namespace funcol::tools::flight
