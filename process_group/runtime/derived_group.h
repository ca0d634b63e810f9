// What a layer above needs to make groups of its own, as a mesh does.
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
  // From `agree_on`.
  uint64_t key = 0;
  // If set, a failure that is announced in it fails them all.
  std::shared_ptr<Membership> membership = nullptr;
  // If set, they belong to it and not to their parent's.
  std::shared_ptr<World> world = nullptr;
};

// A blocking collective on `parent` that checks that every rank gave the same `description`, such
// as "DeviceMesh::create(dp=2, tp=2)". If `verdict` is an error, this rank refuses the call and
// gets that error. The result is the same on all ranks, and new for each call.
absl::StatusOr<uint64_t> agree_on(const ProcessGroup& parent, std::string_view description,
                                  const absl::Status& verdict, SourceLocation where);

// The group of `ranks`, which are distinct ranks of `parent` and include this one. It neither
// communicates nor blocks: members find each other by `scope` and the list. So a
// rank must derive each list of a scope at most once. `parent` may have failed.
absl::StatusOr<ProcessGroup> derive_group(const ProcessGroup& parent, const AbortScope& scope,
                                          absl::Span<const int> ranks,
                                          const SubgroupOptions& options);

// A scope whose groups `abort_scope` fails. Each of `ranks` of `parent` calls, without blocking.
absl::StatusOr<AbortScope> bind_scope(const ProcessGroup& parent, uint64_t key,
                                      absl::Span<const int> ranks);
// `what` is how the error calls the scope.
void abort_scope(const ProcessGroup& parent, const AbortScope& scope, std::string_view what,
                 std::string_view reason);

// Where `init` was given a GPU, gives `derived` its communicator now, from the parent's, instead of
// at its first collective there. Every rank of `parent` calls, with null if it joins no group.
absl::Status split_for_device(const ProcessGroup& parent, const ProcessGroup* derived,
                              SourceLocation where);

}  // namespace funcol::detail
