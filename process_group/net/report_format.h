// A rank's state between hosts. The hosts' clocks are unrelated, so times travel as ages. An answer
// may have been written as soon as its probe was `asked`, so what it saw is dated from then.
#pragma once

#include <utility>

#include "net/ballot.h"
#include "net/bytes.h"
#include "net/peer_progress.h"
#include "transport/rank_state.h"

namespace funcol::detail::net {

void put_progress(Writer& writer, const PeerProgress& progress);
PeerProgress get_progress(Reader& reader, absl::Duration asked);

void put_waits(Writer& writer, const WaitReport& report);
WaitReport get_waits(Reader& reader, int world_size, absl::Duration asked);

// Only the state's `error` and `error_since`.
void put_error(Writer& writer, const RankState& state);
std::pair<absl::Status, absl::Duration> get_error(Reader& reader);

void put_ballot(Writer& writer, const Ballot& ballot);
Ballot get_ballot(Reader& reader);

}  // namespace funcol::detail::net
