// What messages on tensors and on buffers have in common.
//
// A send matches a receive with the same tag. Between two ranks, messages with one tag match in the
// order of the calls, and messages with different tags may overtake each other. They move one at a
// time, so a send whose operand is pending holds up the later sends to its rank.
//
// On a GPU, a tag other than 0 and kAnyRank are refused. A message on a GPU overtakes nothing: it
// fails the group if it meets an older host message at the other end, or a receive from any rank.
#pragma once

#include <cstdint>
#include <limits>

namespace funcol {

// As a receive's source: whichever rank sends with the tag, this rank too. A pending receive that
// names the sender goes first. It is not -1, so that an error in a rank's arithmetic is refused.
inline constexpr int kAnyRank = std::numeric_limits<int>::min();

// What a receive was given. Read it only once the receive has succeeded.
struct Envelope {
  // A rank of the group.
  int source = kAnyRank;
  // In elements.
  int64_t count = 0;
};

}  // namespace funcol
