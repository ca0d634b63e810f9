#include "trace/report.h"

#include <absl/time/time.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <vector>

#include "base/lists.h"
#include "base/status.h"
#include "common/json.h"
#include "common/output.h"
#include "diagnostics/record_format.h"
#include "trace/symptoms.h"

namespace funcol::tools::flight {
namespace {

using detail::hex_id;
using detail::name_ranks;
using detail::text;

// The text shows this many of each list; the JSON has them all.
constexpr size_t kMostShown = 8;

constexpr std::array<std::string_view, 7> kFindingNames = {
    "none", "mismatch", "no_record", "cycle", "absent", "failure", "stuck"};
constexpr std::array<std::string_view, 7> kRoleNames = {
    "called",       "waiting",         "no_file",    "record_ends",
    "never_called", "called_too_late", "never_began"};

std::string shortened(const std::string& words, size_t limit = 200) {
  return words.size() <= limit ? words : text(words.substr(0, limit), "...");
}

// To three digits.
std::string time_span(int64_t nanoseconds) {
  if (nanoseconds == 0) return "0s";
  int64_t unit = 1;
  while (nanoseconds / unit >= 1000) unit *= 10;
  return absl::FormatDuration(absl::Nanoseconds(nanoseconds / unit * unit));
}

std::string place_of(const History& history, const RecordedCall& call) {
  const std::string group =
      text("group \"", shortened(history.groups.at(call.queue.group).name), '"');
  if (!call.queue.is_messages()) return text("call ", call.number, " of ", group);
  if (!call.queue.is_pair()) {
    return text("a message from any rank to rank ", call.queue.receiver, " in ", group);
  }
  return text("message ", call.number, " from rank ", call.queue.sender, " to rank ",
              call.queue.receiver, " in ", group);
}

std::string source_of(const RecordedCall& call) {
  return text(shortened(call.words->file, 1000), ":", call.words->line);
}

std::string statement_of(const RecordedCall& call) {
  return text(shortened(call.words->name), "(", shortened(call.words->arguments), ") at ",
              source_of(call), call.state == CallState::kRefused ? ", which was refused" : "");
}

int64_t count_calls(const History& history) {
  int64_t calls = 0;
  for (const Record& record : history.records) calls += std::ssize(record.calls);
  return calls;
}

int64_t last_written_ns(const History& history) {
  int64_t last = -kEndOfTime;
  for (const Record& record : history.records) last = std::max(last, record.header.written_ns);
  return last;
}

std::string headline(const History& history, const Divergence& found) {
  if (found.call == nullptr) {
    return found.finding == Finding::kNone ? "No divergence or failure is in these records."
                                           : "Failure: a group failed outside any recorded call.";
  }
  const std::string place = place_of(history, *found.call);
  const std::string culprits = name_ranks(found.culprits);
  switch (found.finding) {
    case Finding::kMismatch:
      return found.parties[0].ranks.size() > found.parties[1].ranks.size()
                 ? text("Mismatch: ", culprits, " differed from the rest at ", place, ".")
                 : text("Mismatch: ", culprits, " disagreed at ", place, ".");
    case Finding::kNoRecord:
      return text("Lost rank: ", culprits, " did not finish ", place, ".");
    case Finding::kAbsent:
      return text("Absent rank: ", culprits, " did not arrive at ", place, ".");
    case Finding::kCycle:
      return text("Cycle: ", culprits,
                  found.culprits.size() == 1 ? " waited for itself." : " waited for each other.");
    case Finding::kStuck:
      return text("Stuck: no rank finished ", place, ", though none is missing.");
    default:
      return found.call->state == CallState::kFailed
                 ? text("Failure: ", place, " ended in ", found.call->words->outcome, ".")
                 : text("Failure: ", place, " had not finished.");
  }
}

std::string party_line(const History& history, const Divergence& found, size_t index) {
  const Party& party = found.parties[index];
  const std::string ranks = name_ranks(party.ranks);
  const auto last_call = [&](const char* which) {
    if (party.call == nullptr) return std::string("; no call is on record");
    return text("; the last call", which, " was ", statement_of(*party.call),
                party.ranks.size() == 1 ? text(", ", place_of(history, *party.call)) : "");
  };
  switch (party.role) {
    case Role::kWaiting:
      return text(ranks, " waited for ",
                  name_ranks(found.parties[(index + 1) % found.parties.size()].ranks), " in ",
                  statement_of(*party.call), ", ", place_of(history, *party.call));
    case Role::kNoFile:
      return text(ranks, " has no record, as happens when a rank is killed, stopped or has exited");
    case Role::kRecordEnds:
      return text("the record of ", ranks, " does not reach this call", last_call(" in it"));
    case Role::kNeverCalled:
      return text(ranks, " never made this call", last_call(""));
    case Role::kCalledTooLate:
      return text(ranks, " called ", statement_of(*party.call), " only after the failure");
    case Role::kNeverBegan:
      return text(ranks, " called ", statement_of(*party.call), ", but it never began");
    default:
      return text(ranks, " called ", statement_of(*party.call));
  }
}

std::string drift_line(const History& history, const RecordedCall& other) {
  const RecordedCall& since = *history.meeting_of(other).front();
  return text("A call may have been skipped: the source lines differ from call ", since.number,
              " on, where rank ", since.rank, " was at ", source_of(since), " and rank ",
              other.rank, " at ", source_of(other), ".");
}

std::string slowness_line(const Lateness& lateness) {
  const std::string over =
      text(", over ", counted(lateness.collectives, "collective"),
           lateness.messages > 0 ? text(" and ", counted(lateness.messages, "message")) : "", ".");
  const std::vector<int> slow = lateness.slow_ranks();
  return slow.empty() ? text("No rank is slow", over) : text("Slow: ", name_ranks(slow), over);
}

using WaitingRow = std::array<std::string, 7>;

WaitingRow waiting_row(const History& history, const RankLateness& row) {
  const RecordedCall& call = *row.longest_call;
  return {
      text(row.rank),
      printable(shortened(history.record_of(row.rank)->header.host, 64)),
      time_span(row.caused_ns),
      text(std::lround(100 * row.share), "%"),
      text(row.held_up, " of ", row.calls),
      time_span(row.longest_ns),
      text(shortened(call.words->name), " at ", source_of(call), ", ", place_of(history, call))};
}

void add_aligned_rows(const std::vector<WaitingRow>& rows, std::vector<std::string>& lines) {
  const size_t first = lines.size();
  lines.resize(first + rows.size());
  for (size_t column = 0; column < rows.front().size(); ++column) {
    const bool is_last = column + 1 == rows.front().size();
    size_t width = 0;
    for (const WaitingRow& row : rows) width = std::max(width, row[column].size());
    for (size_t index = 0; index < rows.size(); ++index) {
      const std::string& cell = rows[index][column];
      const std::string padding(is_last ? 0 : width - cell.size(), ' ');
      lines[first + index] += column == 1 ? text("  ", cell, padding) : text("  ", padding, cell);
    }
  }
}

// The worst ranks, and the one with the longest delay, which sums over a long job can hide.
void add_waiting_table(const History& history, const Lateness& lateness,
                       std::vector<std::string>& lines) {
  std::vector<WaitingRow> rows = {
      {"rank", "host", "waiting caused", "share", "calls held up", "longest", "where"}};
  const auto longest = std::ranges::max_element(lateness.ranks, {}, &RankLateness::longest_ns);
  int64_t left_out = 0;
  double share_left_out = 0;
  for (const RankLateness& row : lateness.ranks) {
    if (row.held_up == 0) continue;
    if (rows.size() <= kMostShown || row.rank == longest->rank) {
      rows.push_back(waiting_row(history, row));
    } else {
      ++left_out;
      share_left_out += row.share;
    }
  }
  if (rows.size() > 1) add_aligned_rows(rows, lines);
  if (left_out == 0) return;
  lines.push_back(text("  and ", counted(left_out, "more rank"), " with ",
                       std::lround(100 * share_left_out), "% in all; --json has every rank"));
}

void add_clock_lines(const History& history, std::vector<std::string>& lines) {
  std::vector<std::string> unaligned;
  int64_t largest = 0;
  for (const auto& [host, lead] : history.clock_leads) {
    if (!lead) unaligned.push_back(host);
    largest = std::max(largest, std::abs(lead.value_or(0)));
  }
  if (history.clock_leads.size() < 2) return;
  if (history.clock_leads.size() - unaligned.size() > 1) {
    lines.push_back(text("The hosts' clocks were aligned, by up to ", time_span(largest), "."));
  }
  if (unaligned.empty()) return;
  lines.push_back(text("No finished call aligns the clock of host ", shortened(unaligned[0]),
                       unaligned.size() > 1 ? text(" and ", unaligned.size() - 1, " more") : "",
                       ", so the order of events may be wrong."));
}

// One line a file, since a single cut makes two flaws.
void add_flaw_lines(const History& history, std::vector<std::string>& lines) {
  const std::vector<Flaw>& flaws = history.flaws;
  size_t files = 0;
  for (size_t first = 0, end = 0; first < flaws.size(); first = end) {
    while (end < flaws.size() && flaws[end].path == flaws[first].path) ++end;
    if (++files > kMostShown) continue;
    const auto cause = [&](size_t index) {
      const Flaw& flaw = flaws[index];
      return flaw.line > 0 ? text("line ", flaw.line, ": ", flaw.cause) : flaw.cause;
    };
    lines.push_back(text(flaws[first].path, ": ", cause(first),
                         end - first > 2 ? text("; ", end - first - 2, " more") : "",
                         end - first > 1 ? text("; ", cause(end - 1)) : ""));
  }
  if (files > kMostShown) {
    lines.push_back(
        text("Flaws in ", counted(files - kMostShown, "more file"), " show in --json."));
  }
}

Json call_json(const History& history, const RecordedCall& call) {
  Json json = Json::object();
  json.set("rank", call.rank).set("name", call.words->name).set("arguments", call.words->arguments);
  json.set("file", call.words->file).set("line", call.words->line);
  json.set("group", history.groups.at(call.queue.group).name);
  json.set("group_key", hex_id(call.queue.group)).set("number", call.number);
  if (call.queue.is_pair()) json.set("sender", call.queue.sender);
  if (call.queue.is_messages()) json.set("receiver", call.queue.receiver);
  if (call.state != CallState::kPending) json.set("outcome", call.words->outcome);
  return json;
}

void set_divergence(const History& history, const Divergence& found, Json& json) {
  json.set("finding", kFindingNames.at(static_cast<size_t>(found.finding)));
  json.set("summary", headline(history, found)).set("culprits", found.culprits);
  if (found.call != nullptr) json.set("call", call_json(history, *found.call));
  std::vector<Json> parties;
  for (const Party& party : found.parties) {
    Json& entry = parties.emplace_back(Json::object());
    entry.set("role", kRoleNames.at(static_cast<size_t>(party.role))).set("ranks", party.ranks);
    if (party.call != nullptr) entry.set("call", call_json(history, *party.call));
  }
  json.set("parties", parties).set("bystanders", found.bystanders);
  if (found.out_of_step_since != nullptr) {
    json.set("out_of_step_since", found.out_of_step_since->number);
  }
  if (found.witness != nullptr) json.set("reason", found.witness->header.failure);
  json.set("in_progress", found.in_progress);
}

void set_lateness(const History& history, const Lateness& lateness, Json& json) {
  json.set("collectives_compared", lateness.collectives)
      .set("messages_compared", lateness.messages);
  if (const RankLateness* late = lateness.habitually_late()) {
    Json entry = Json::object();
    entry.set("rank", late->rank).set("calls", late->calls).set("held_up", late->held_up_by_any);
    entry.set("last", late->held_up).set("median_ns", late->median_ns);
    json.set("late", entry.set("total_ns", late->total_ns));
  }
  std::vector<Json> rows;
  for (const RankLateness& row : lateness.ranks) {
    Json& entry = rows.emplace_back(Json::object());
    entry.set("rank", row.rank).set("host", history.record_of(row.rank)->header.host);
    entry.set("caused_ns", row.caused_ns).set("share", row.share).set("waited_ns", row.waited_ns);
    entry.set("calls", row.calls).set("calls_held_up", row.held_up);
    if (row.longest_call == nullptr) continue;
    entry.set("longest_ns", row.longest_ns);
    entry.set("longest_call", call_json(history, *row.longest_call));
  }
  json.set("slow_ranks", lateness.slow_ranks()).set("waiting", rows);
}

}  // namespace

std::string text_report(const History& history, const Divergence& divergence,
                        const Lateness& lateness) {
  std::vector<std::string> lines = {headline(history, divergence)};
  const size_t parties = divergence.parties.size();
  for (size_t index = 0; index < std::min(parties, kMostShown); ++index) {
    lines.push_back(text("  ", party_line(history, divergence, index)));
  }
  if (parties > kMostShown) lines.push_back(text("  and ", parties - kMostShown, " more"));
  if (!divergence.bystanders.empty()) {
    lines.push_back(
        text("  also late, but only because of waiting: ", name_ranks(divergence.bystanders)));
  }
  if (divergence.out_of_step_since != nullptr) {
    lines.push_back(drift_line(history, *divergence.out_of_step_since));
  }
  if (const Record* witness = divergence.witness) {
    lines.push_back(text("Rank ", witness->header.rank,
                         " reported: ", shortened(witness->header.failure, 1000)));
  }
  if (divergence.in_progress > 0) {
    lines.push_back(text("In progress for under ", time_span(kLeastStuckNs), ": ",
                         counted(divergence.in_progress, "call"), "."));
  }
  lines.push_back(slowness_line(lateness));
  // Beside a failure, a table of ordinary noise would seem to blame other ranks.
  if (divergence.finding == Finding::kNone || !lateness.slow_ranks().empty()) {
    add_waiting_table(history, lateness, lines);
  }

  const std::vector<int> missing = history.ranks_without_record();
  lines.push_back(
      text("World ", hex_id(history.world), ", written ",
           absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::FromUnixNanos(last_written_ns(history)),
                            absl::UTCTimeZone()),
           ": ", counted(count_calls(history), "call"), " from ", history.records.size(), " of ",
           counted(history.size, "rank"),
           missing.empty() ? "" : text("; no record from ", name_ranks(missing)), "."));
  if (!history.other_worlds.empty()) {
    lines.push_back(
        text("Other worlds are here too (the default is the newest; choose with --world): ",
             name_worlds(history.other_worlds), "."));
  }
  add_clock_lines(history, lines);
  add_flaw_lines(history, lines);

  std::string report;
  for (const std::string& line : lines) report.append(printable(line)).push_back('\n');
  return report;
}

std::string json_report(const History& history, const Divergence& divergence,
                        const Lateness& lateness) {
  Json json = Json::object();
  set_divergence(history, divergence, json);
  set_lateness(history, lateness, json);
  json.set("world", hex_id(history.world)).set("size", history.size);
  json.set("written_ns", last_written_ns(history)).set("calls", count_calls(history));
  json.set("missing_ranks", history.ranks_without_record());

  std::vector<Json> clocks;
  for (const auto& [host, lead] : history.clock_leads) {
    Json& entry = clocks.emplace_back(Json::object()).set("host", host);
    if (lead) entry.set("lead_ns", *lead);
  }
  std::vector<Json> flaws;
  for (const auto& [cause, line, path] : history.flaws) {
    Json& entry = flaws.emplace_back(Json::object()).set("file", path).set("message", cause);
    if (line > 0) entry.set("line", line);
  }
  json.set("other_worlds", history.other_worlds).set("clocks", clocks).set("flaws", flaws);
  return json.text() + '\n';
}

}  // namespace funcol::tools::flight
