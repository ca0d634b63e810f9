// The wording of the errors that fail a group. Ranks are ranks of the world.
#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <absl/types/span.h>

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "runtime/backend.h"
#include "runtime/operation.h"

namespace funcol::detail {

// Where in a group's order something went wrong.
struct Scene {
  std::string_view group;
  // From 1, among the group's collectives or among the messages from one rank to another.
  uint64_t number;
  bool point_to_point;
};

// Operation::describe, in the fixed size in which ranks exchange it.
using Statement = std::array<char, 16384>;
// `objection` is what this rank found wrong, if anything.
Statement make_statement(const Operation& operation, const absl::Status& objection);

absl::Status disagreement(const Scene& scene, absl::Span<const int> ranks,
                          absl::Span<const Statement> statements);

absl::Status departure(const Scene& scene, const Operation& operation, int waiting,
                       absl::Span<const int> gone, Presence how);

absl::Status lateness(const Scene& scene, const Operation& operation, int waiting,
                      absl::Span<const int> missing, absl::Duration timeout,
                      const Backend& backend);

absl::Status stuck_operand(const Scene& scene, const Operation& operation, int rank,
                           absl::Duration waited);

// An error that arose on `rank` itself, as the other ranks should read it.
absl::Status local_failure(const Scene& scene, const Operation& operation, int rank,
                           const absl::Status& error);

}  // namespace funcol::detail
