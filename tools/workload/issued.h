#pragma once

#include <algorithm>
#include <optional>

#include "funcol/trace.h"

namespace funcol::tools {

// Returns the result of `call`, and sets `collectives` to the number of collectives that `call`
// issued among several ranks.
template <class Function>
auto counting_collectives(std::optional<int>& collectives, Function call) {
  const TraceScope scope;
  auto outcome = call();
  const Trace trace = scope.trace();
  collectives = static_cast<int>(std::ranges::count_if(trace.calls(), [](const TracedCall& issued) {
    return issued.collective && issued.ranks->size() > 1;
  }));
  return outcome;
}

}  // namespace funcol::tools
