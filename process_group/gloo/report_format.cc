#include "gloo/report_format.h"

#include <algorithm>

#include "base/deadline.h"

namespace funcol::detail::net {
namespace {

void put_time(Writer& writer, absl::Duration time) { writer.put(monotonic_now() - time); }

absl::Duration get_time(Reader& reader, absl::Duration sent = monotonic_now()) {
  return sent - reader.get<absl::Duration>();
}

}  // namespace

void put_report(Writer& writer, const PeerProgress& standing) {
  writer.put(standing.started).put(standing.left).put(standing.absence.ranks);
  put_time(writer.put(standing.absence.certain), standing.absence.seen);
}

void put_report(Writer& writer, const WaitReport& report) {
  writer.put(report.count).put(report.unsure);
  if (report.count == 0 && !report.unsure) return;
  put_time(writer.put(report.state), report.written);
  for (int index = 0; index < report.count; ++index) {
    const WaitReport::Wait& wait = report.waits[index];
    put_time(writer, wait.since);
    put_time(writer, wait.confirmed);
    writer.put(std::vector(wait.missing.begin(), wait.missing.begin() + wait.missing_count));
    writer.put(std::string(wait.call.view())).put(wait.call_id);
    writer.put(wait.awaited).put(wait.on_device);
  }
}

void put_report(Writer& writer, const ErrorReport& report) {
  writer.put(report.cause());
  if (report.code != absl::StatusCode::kOk) put_time(writer, report.since);
}

PeerProgress get_standing(Reader& reader, absl::Duration asked) {
  PeerProgress standing{
      reader.get<uint64_t>(), reader.get<uint8_t>() != 0, {reader.get_list<int>()}};
  standing.absence.certain = reader.get<uint8_t>() != 0;
  standing.absence.seen = get_time(reader, asked);
  return standing;
}

std::unique_ptr<WaitReport> get_waits(Reader& reader, int world_size, absl::Duration asked) {
  const int count = reader.get<int>();
  const bool unsure = reader.get<uint8_t>() != 0;
  if (count <= 0 && !unsure) return nullptr;
  auto report = std::make_unique<WaitReport>();
  report->unsure = unsure;
  report->state = reader.get<WaitState>();
  report->written = get_time(reader, asked);
  for (int index = 0; index < std::min<int>(count, std::ssize(report->waits)); ++index) {
    WaitReport::Wait& wait = report->waits[report->count];
    wait.since = get_time(reader);
    wait.confirmed = get_time(reader, asked);
    for (const int rank : reader.get_list<int>()) {
      if (rank < 0 || rank >= world_size || wait.missing_count == std::ssize(wait.missing))
        continue;
      wait.missing[wait.missing_count++] = rank;
    }
    wait.call.assign(reader.get_string());
    wait.call_id = reader.get<uint64_t>();
    wait.awaited = reader.get<uint8_t>() != 0;
    wait.on_device = reader.get<uint8_t>() != 0;
    if (wait.missing_count > 0) ++report->count;
  }
  return report;
}

std::unique_ptr<ErrorReport> get_plight(Reader& reader) {
  const absl::Status cause = reader.get_status();
  if (cause.ok()) return nullptr;
  return std::make_unique<ErrorReport>(ErrorReport::of(cause, get_time(reader)));
}

}  // namespace funcol::detail::net
