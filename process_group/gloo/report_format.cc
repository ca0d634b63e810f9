#include "gloo/report_format.h"

#include <algorithm>

#include "base/deadline.h"

namespace funcol::detail::net {
namespace {

void put_time(Writer& writer, absl::Duration time) {
  writer.put(absl::ToInt64Nanoseconds(monotonic_now() - time));
}

absl::Duration get_time(Reader& reader) {
  return monotonic_now() - absl::Nanoseconds(reader.get<int64_t>());
}

}  // namespace

void put_report(Writer& writer, const WaitReport& report) {
  writer.put(report.count);
  if (report.count == 0) return;
  put_time(writer.put(report.attention), report.written);
  for (int index = 0; index < report.count; ++index) {
    const WaitReport::Wait& wait = report.waits[index];
    put_time(writer, wait.since);
    writer.put(std::vector(wait.missing.begin(), wait.missing.begin() + wait.missing_count));
    writer.put(std::string(wait.call.view()));
  }
}

void put_report(Writer& writer, const PlightReport& report) {
  writer.put(report.cause());
  if (report.code != absl::StatusCode::kOk) put_time(writer, report.since);
}

std::unique_ptr<WaitReport> get_waits(Reader& reader, int world_size) {
  const int count = reader.get<int>();
  if (count <= 0) return nullptr;
  auto report = std::make_unique<WaitReport>();
  report->attention = reader.get<Attention>();
  report->written = get_time(reader);
  for (int index = 0; index < std::min<int>(count, std::ssize(report->waits)); ++index) {
    WaitReport::Wait& wait = report->waits[report->count];
    wait.since = get_time(reader);
    for (const int rank : reader.get_list<int>()) {
      if (rank < 0 || rank >= world_size || wait.missing_count == std::ssize(wait.missing))
        continue;
      wait.missing[wait.missing_count++] = rank;
    }
    wait.call.assign(reader.get_string());
    if (wait.missing_count > 0) ++report->count;
  }
  return report;
}

std::unique_ptr<PlightReport> get_plight(Reader& reader) {
  const absl::Status cause = reader.get_status();
  if (cause.ok()) return nullptr;
  auto report = std::make_unique<PlightReport>();
  report->code = cause.code();
  report->since = get_time(reader);
  report->message.assign({cause.message().data(), cause.message().size()});
  return report;
}

}  // namespace funcol::detail::net
