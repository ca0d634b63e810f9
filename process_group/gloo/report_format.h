// Rank reports between hosts. Their clocks are unrelated, so times travel as ages.
#pragma once

#include <memory>

#include "gloo/bytes.h"
#include "runtime/rank_reports.h"

namespace funcol::detail::net {

void put_report(Writer& writer, const WaitReport& report);
void put_report(Writer& writer, const PlightReport& report);

// Both are null for an empty report.
std::unique_ptr<WaitReport> get_waits(Reader& reader, int world_size);
std::unique_ptr<PlightReport> get_plight(Reader& reader);

}  // namespace funcol::detail::net
