#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "funcol/trace.h"
#include "runtime/operation.h"
#include "trace/call_notes.h"

namespace funcol::detail {

// What a TracedCall does not show.
struct TraceStep {
  ProcessGroup group;
  Route route = {};
  // Calls that were made as one have the index of the first among them.
  size_t batch = 0;
  int tag = 0;
  // Null for a call that is not on tensors.
  std::shared_ptr<const CallNotes> notes = nullptr;
  bool sets_up = false;
  // The operands are one future of a list. If it was traced, `list_from` is the range of calls
  // whose results make up the list: one call, or the messages of an exchange.
  bool takes_list = false;
  std::pair<size_t, size_t> list_from = {};
  // For a receive, a meta tensor of what is expected, which takes the place of an operand.
  std::optional<Tensor> expected = {};
  // Empty while the operands' shapes are not known.
  std::optional<uint64_t> fingerprint = {};
};

struct TraceState {
  static const TraceState& of(const Trace& trace);

  std::vector<TracedCall> calls;
  // One for each call.
  std::vector<TraceStep> steps;
  std::vector<TracedValue> inputs;
  absl::Duration blocked;
};

}  // namespace funcol::detail
