// Making a group from some of a parent group's ranks.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <memory>
#include <string_view>

#include "funcol/process_group/process_group.h"

namespace funcol::detail {

class Membership;
class World;

// Groups that were set up together.
struct AbortScope {
  // The same on all ranks, and new for each scope.
  uint64_t key = 0;
  // If set, a failure that is announced in this membership fails every group of the scope.
  std::shared_ptr<Membership> membership = nullptr;
  // If set, the groups belong to this world and not to their parent's.
  std::shared_ptr<World> world = nullptr;
  // Whether a group may also have ranks that are not bound to the scope, and so lack `membership`.
  bool has_unbound_ranks = false;
};

// The group of `ranks`, which are distinct ranks of `parent` and include this rank. Deriving
// neither communicates nor blocks: members find each other by `scope` and the list. So a rank
// must derive each list of a scope at most once. `parent` may have failed.
absl::StatusOr<ProcessGroup> derive_group(const ProcessGroup& parent, const AbortScope& scope,
                                          absl::Span<const int> ranks,
                                          const SubgroupOptions& options);

// A scope whose groups `abort_scope` fails. Each of `ranks` of `parent` calls, without blocking.
absl::StatusOr<AbortScope> bind_scope(const ProcessGroup& parent, uint64_t key,
                                      absl::Span<const int> ranks);
// `what` names the scope in the error, such as "the mesh".
void abort_scope(const ProcessGroup& parent, const AbortScope& scope, std::string_view what,
                 std::string_view reason);

}  // namespace funcol::detail
