// The flight record's file, as docs/flight-recorder.md describes it.
#pragma once

#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "diagnostics/call_record.h"

namespace funcol::detail {

struct RecordHeading {
  uint64_t world;
  int rank;
  int size;
  std::string_view reason;
};

// `calls` are in the order in which they were made.
std::string format_record(const RecordHeading& heading, absl::Span<const CallRecord> calls);

// 16 hex digits.
std::string hex_id(uint64_t id);

}  // namespace funcol::detail
