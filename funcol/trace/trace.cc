// Reading a trace.
#include "funcol/trace.h"

#include <algorithm>
#include <ostream>
#include <utility>

#include "base/status.h"
#include "trace/trace_state.h"

namespace funcol {
namespace {

using detail::text;

// "in0" for an input, and "%2" or "%2.1" for a call's result.
std::string label_of(const TracedValue& value, const Trace& trace) {
  if (!value.call) return text("in", value.index);
  const bool one_of_many = value.index > 0 || trace.calls()[*value.call].results.size() > 1;
  return text("%", *value.call, one_of_many ? text(".", value.index) : "");
}

std::string line_for(const Trace& trace, size_t index) {
  const TracedCall& call = trace.calls()[index];
  std::string line = text("%", index, " = ", call.name, "(", call.arguments, ")");
  const char* joint = " of ";
  for (const TracedValue& operand : call.operands) {
    line += text(std::exchange(joint, ", "), label_of(operand, trace));
  }
  return text(line, " on \"", call.group, "\" at ", call.where.file(), ":", call.where.line(),
              "\n");
}

}  // namespace

Trace::Trace(std::shared_ptr<const detail::TraceState> state) : state_(std::move(state)) {}

absl::Span<const TracedCall> Trace::calls() const { return state_->calls; }
absl::Span<const TracedValue> Trace::inputs() const { return state_->inputs; }
absl::Duration Trace::blocked() const { return state_->blocked; }

std::vector<size_t> Trace::unwaited() const {
  std::vector<bool> used(calls().size());
  for (size_t index = 0; index < calls().size(); ++index) {
    const auto [first, end] = state_->steps[index].list_from;
    for (size_t maker = first; maker < end; ++maker) used[maker] = true;
    for (const TracedValue& operand : calls()[index].operands) {
      if (operand.call) used[*operand.call] = true;
    }
  }
  // Calls that were made as one have one future.
  for (size_t index = 0; index < calls().size(); ++index) {
    if (used[index] || calls()[index].waited_after) used[state_->steps[index].batch] = true;
  }
  std::vector<size_t> idle;
  for (size_t index = 0; index < calls().size(); ++index) {
    if (!used[state_->steps[index].batch]) idle.push_back(index);
  }
  return idle;
}

std::vector<GroupTotals> Trace::totals() const {
  std::vector<GroupTotals> totals;
  for (const TracedCall& call : calls()) {
    if (call.ranks->size() == 1) continue;
    auto total = std::ranges::find(totals, call.group, &GroupTotals::group);
    if (total == totals.end()) total = totals.insert(total, {call.group, 0, 0});
    ++total->calls;
    total->bytes_sent += call.bytes_sent;
  }
  return totals;
}

std::string to_string(const Trace& trace) {
  const absl::Span<const TracedCall> calls = trace.calls();
  std::vector<std::string> waits_after(calls.size() + 1);
  for (size_t index = 0; index < calls.size(); ++index) {
    if (!calls[index].waited_after) continue;
    waits_after[*calls[index].waited_after] +=
        text("wait %", index, ", blocked for ",
             absl::Trunc(calls[index].blocked, absl::Microseconds(1)), "\n");
  }
  std::string lines;
  for (size_t index = 0; index < calls.size(); ++index) {
    lines += line_for(trace, index);
    lines += waits_after[index + 1];
  }
  for (const size_t index : trace.unwaited()) lines += text("nobody waited for %", index, "\n");
  for (const GroupTotals& total : trace.totals()) {
    lines += text("group \"", total.group, "\": ", total.calls,
                  total.calls == 1 ? " call, " : " calls, ", total.bytes_sent, " bytes sent\n");
  }
  return text(lines, "blocked for ", absl::Trunc(trace.blocked(), absl::Microseconds(1)),
              " in all");
}

std::ostream& operator<<(std::ostream& out, const Trace& trace) { return out << to_string(trace); }

}  // namespace funcol
