// The flight record's file, as docs/dev/flight-records.md describes it.
#pragma once

#include <absl/strings/str_cat.h>
#include <absl/types/span.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "diagnostics/call_record.h"

namespace funcol::detail {

inline constexpr int kRecordFormat = 1;
inline constexpr std::string_view kRequestedReason = "requested";

// The rank that a record is of.
struct RecordOwner {
  uint64_t world;
  int rank;
  int size;
};

// `calls` are in the order in which they were made.
std::string format_record(const RecordOwner& owner, std::string_view reason,
                          absl::Span<const CallRecord> calls);

inline std::string hex_id(uint64_t id) { return absl::StrCat(absl::Hex(id, absl::kZeroPad16)); }

}  // namespace funcol::detail
