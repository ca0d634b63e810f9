// The modes of `funcol bench`. Where a mode has ranks, each calls it and gets the same report.
#pragma once

#include <absl/status/statusor.h>
#include <absl/types/span.h>

#include <cstdint>
#include <ostream>

#include "bench/harness.h"
#include "bench/report.h"
#include "bench/sweep_point.h"

namespace funcol::tools::bench {

// The default: one collective over a range of sizes, as in nccl-tests. The table's header and lines
// go to `progress`, unless it is null, as they become ready; the report's text is the rest.
absl::StatusOr<Report> run_sweep(const Harness& harness, absl::Span<const SweepPoint> points,
                                 std::ostream* progress);

// --layouts: moves between layouts, each beside the bare collective of as many bytes. `bytes`, the
// size of a rank's result, has passed check_layout_size.
absl::StatusOr<Report> run_layouts(const Harness& harness, int64_t bytes);
// Refuses too few ranks, or too few bytes for them.
absl::Status check_layout_size(int64_t bytes, int ranks);

// --meshes: moves of a tensor of `bytes` from one half of the ranks to the other, each beside bare
// messages of the same bytes.
absl::StatusOr<Report> run_meshes(const Harness& harness, int64_t bytes);
absl::Status check_meshes_size(int64_t bytes, int ranks);

// --lists: list forms of `redistribute` on tensors of about `bytes`, each beside a coalesced call.
absl::StatusOr<Report> run_lists(const Harness& harness, int64_t bytes);
absl::Status check_lists_size(int64_t bytes, int ranks);
inline constexpr int kListLength = 300;

// --checkpoints: saves and loads of `bytes` in all, each beside plain writes or reads of them. The
// files go in a new folder within the harness's, which is removed at the end.
absl::StatusOr<Report> run_checkpoints(const Harness& harness, int64_t bytes);
absl::Status check_checkpoint_size(int64_t bytes, int ranks);

// --kernels: funcol's GPU kernels, each beside a device-to-device copy. `bytes` is the size of the
// larger of a kernel's input and output.
absl::StatusOr<Report> run_kernels(const Harness& harness, int64_t bytes);
// Every kernel has at least two rows at this size.
inline constexpr int64_t kLeastKernelBytes = 256 << 10;

// --planning: the time that one rank of a large mesh spends planning, and on a dry run.
absl::StatusOr<Report> run_planning(int ranks);
// Refuses a number of ranks that does not fill the mesh.
absl::Status check_planning_ranks(int ranks);

}  // namespace funcol::tools::bench
