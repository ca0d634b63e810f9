// Rank reports between hosts. Their clocks are unrelated, so times travel as ages.
#pragma once

#include <memory>

#include "gloo/bytes.h"
#include "gloo/peer_progress.h"
#include "transport/rank_reports.h"

namespace funcol::detail::net {

void put_report(Writer& writer, const PeerProgress& standing);
void put_report(Writer& writer, const WaitReport& report);
void put_report(Writer& writer, const ErrorReport& report);

// An answer may have been written as soon as its question was `asked`, so what it says was seen is
// dated from then. The last two are null for an empty report.
PeerProgress get_standing(Reader& reader, absl::Duration asked);
std::unique_ptr<WaitReport> get_waits(Reader& reader, int world_size, absl::Duration asked);
std::unique_ptr<ErrorReport> get_plight(Reader& reader);

}  // namespace funcol::detail::net
