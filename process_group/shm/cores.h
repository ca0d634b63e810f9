#pragma once

#include <absl/types/span.h>
#include <sched.h>

#include <optional>

namespace funcol::detail::shm {

// The cores that this process may run on.
cpu_set_t allowed_cores();

// Whether `rank` must share its cores with more ranks than there are cores, or than the cgroup's
// `quota` has time for.
bool is_oversubscribed(absl::Span<const cpu_set_t> cores_of_ranks, int rank,
                       std::optional<double> quota);

}  // namespace funcol::detail::shm
