#include "net/report_format.h"

#include <algorithm>
#include <set>
#include <vector>

#include "base/deadline.h"

namespace funcol::detail::net {
namespace {

void put_time(Writer& writer, absl::Duration time) { writer.put(monotonic_now() - time); }

absl::Duration get_time(Reader& reader, absl::Duration sent = monotonic_now()) {
  return sent - reader.get<absl::Duration>();
}

}  // namespace

void put_progress(Writer& writer, const PeerProgress& progress) {
  writer.put(progress.started).put(progress.left).put(progress.stragglers.ranks);
  put_time(writer.put(progress.stragglers.certain), progress.stragglers.seen);
}

PeerProgress get_progress(Reader& reader, absl::Duration asked) {
  PeerProgress progress{
      reader.get<uint64_t>(), reader.get<uint8_t>() != 0, {reader.get_list<int>()}};
  progress.stragglers.certain = reader.get<uint8_t>() != 0;
  progress.stragglers.seen = get_time(reader, asked);
  return progress;
}

void put_waits(Writer& writer, const WaitReport& report) {
  put_time(writer.put(report.waits.count).put(report.unsure).put(report.state), report.written);
  for (const WaitReport::Wait& wait : report.waits) {
    put_time(writer, wait.since);
    put_time(writer, wait.confirmed);
    writer.put(std::vector(wait.missing.begin(), wait.missing.end()));
    writer.put(std::string(wait.call.view())).put(wait.call_id);
    writer.put(wait.awaited).put(wait.on_device);
  }
}

WaitReport get_waits(Reader& reader, int world_size, absl::Duration asked) {
  WaitReport report;
  const size_t count = std::min(reader.get<size_t>(), report.waits.items.size());
  report.unsure = reader.get<uint8_t>() != 0;
  report.state = reader.get<WaitState>();
  report.written = get_time(reader, asked);
  for (size_t index = 0; index < count; ++index) {
    WaitReport::Wait wait{.since = get_time(reader), .confirmed = get_time(reader, asked)};
    for (const int rank : reader.get_list<int>()) {
      if (rank >= 0 && rank < world_size) wait.missing.push_back(rank);
    }
    wait.call.assign(reader.get_string());
    wait.call_id = reader.get<uint64_t>();
    wait.awaited = reader.get<uint8_t>() != 0;
    wait.on_device = reader.get<uint8_t>() != 0;
    if (!wait.missing.empty()) report.waits.push_back(wait);
  }
  return report;
}

void put_error(Writer& writer, const RankState& state) {
  put_time(writer.put(state.error), state.error_since);
}

std::pair<absl::Status, absl::Duration> get_error(Reader& reader) {
  absl::Status error = reader.get_status();
  return {std::move(error), get_time(reader)};
}

void put_ballot(Writer& writer, const Ballot& ballot) {
  writer.put(ballot.stage);
  for (const std::set<int>* ranks : Ballot::lists(ballot)) {
    writer.put(std::vector(ranks->begin(), ranks->end()));
  }
}

Ballot get_ballot(Reader& reader) {
  Ballot ballot{.stage = reader.get<Ballot::Stage>()};
  for (std::set<int>* ranks : Ballot::lists(ballot)) {
    for (const int rank : reader.get_list<int>()) ranks->insert(rank);
  }
  return ballot;
}

}  // namespace funcol::detail::net
