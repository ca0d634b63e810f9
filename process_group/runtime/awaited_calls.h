// Works out which of a rank's pending calls its threads are blocked in. A diagnosis follows only
// such calls, since a call that was merely posted early holds nobody up.
#pragma once

#include <absl/time/time.h>
#include <absl/types/span.h>

#include <cstdint>

#include "funcol/process_group/detail/completion.h"

namespace funcol::detail {

class OpQueue;

// What a thread waits for.
struct Awaited {
  static Awaited of(const Completion& work);

  // Only compared, since the work may have been destroyed.
  const Completion* work = nullptr;
  // As Launch::sequence; 0 on the host.
  uint64_t device_sequence = 0;

  friend bool operator==(const Awaited&, const Awaited&) = default;
};

struct DependencySearch {
  // Whether the awaited work needs the GPU.
  bool needs_device = false;
  // How many calls and futures the search looked at.
  size_t items = 0;
};

// Tells each of `queues` which of its calls some of the `awaited` work needs: through the
// queue's order, operands, continuations or the GPU's order. The caller drives the engine, so no
// queued call finishes meanwhile.
DependencySearch mark_awaited_queues(absl::Span<OpQueue* const> queues,
                                     absl::Span<const Awaited> awaited, absl::Duration now);

}  // namespace funcol::detail
