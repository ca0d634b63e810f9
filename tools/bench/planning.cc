#include <algorithm>
#include <vector>

#include "base/status.h"
#include "bench/modes.h"
#include "funcol/funcol.h"

namespace funcol::tools::bench {
namespace {

constexpr int kTensorParallel = 8;
constexpr int kReplicas = 8;
constexpr int kDryRunLayers = 100;

using PlacementsOfMesh = std::vector<Placement>;

absl::StatusOr<DeviceMesh> dry_mesh(int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup world, init_dry_run(ranks / 3, ranks));
  return DeviceMesh::create(world,
                            {{"ddp", kReplicas}, {"fsdp", kInferSize}, {"tp", kTensorParallel}});
}

absl::StatusOr<DTensor> meta_dtensor(const DeviceMesh& mesh, const PlacementsOfMesh& placements,
                                     const std::vector<int64_t>& shape) {
  FUNCOL_ASSIGN_OR_RETURN(const auto layout, funcol::Layout::create(mesh, placements, shape));
  FUNCOL_ASSIGN_OR_RETURN(const ShardExtent shard, layout.shard(*mesh.coordinate()));
  FUNCOL_ASSIGN_OR_RETURN(const Tensor local, Tensor::meta(shard.shape, DType::kFloat32));
  return DTensor::from_local(local, mesh, placements, {.shape = shape, .agree = false});
}

// For each pair of layouts, a first `redistribute`: its plan, this rank's pieces and its groups.
absl::StatusOr<std::vector<double>> milliseconds_to_plan(int ranks) {
  const Replicate whole;
  const std::vector<PlacementsOfMesh> layouts{{whole, whole, whole},
                                              {whole, StridedShard(0, kTensorParallel), Shard(0)},
                                              {whole, Shard(0), Shard(1)},
                                              {Shard(0), Shard(0), Shard(0)},
                                              {Shard(1), Shard(1), Shard(1)},
                                              {Shard(2), Shard(0), Shard(1)},
                                              {Partial(), Partial(), Shard(0)},
                                              {Partial(), Partial(), Partial()}};
  std::vector<double> times;
  for (const PlacementsOfMesh& from : layouts) {
    for (const PlacementsOfMesh& to : layouts) {
      FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, dry_mesh(ranks));
      FUNCOL_ASSIGN_OR_RETURN(const DTensor x, meta_dtensor(mesh, from, {10007, 8191, 13}));
      const int64_t start = now_ns();
      FUNCOL_RETURN_IF_ERROR(redistribute(x, to).wait().status());
      times.push_back(1e-6 * (now_ns() - start));
    }
  }
  return times;
}

// Each layer gathers a weight of its own shape, reduces an activation, and reduces the gradient.
absl::StatusOr<std::vector<GroupTotals>> trace_training_step(int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, dry_mesh(ranks));
  const PlacementsOfMesh at_rest{Replicate(), StridedShard(0, kTensorParallel), Shard(0)};
  const TraceScope scope;
  for (int layer = 0; layer < kDryRunLayers; ++layer) {
    const std::vector<int64_t> shape{8192 + layer, 4096};
    const auto weight = meta_dtensor(mesh, at_rest, shape);
    const auto activation = Tensor::meta({2048, 4096}, DType::kBFloat16);
    const auto gradient = meta_dtensor(mesh, {Partial(), Partial(), Shard(0)}, shape);
    FUNCOL_RETURN_IF_ERROR(unshard(weight, "tp", {.dtype = DType::kBFloat16}).wait().status());
    FUNCOL_RETURN_IF_ERROR(all_reduce(activation, ReduceOp::kSum, {mesh, "tp"}).wait().status());
    FUNCOL_RETURN_IF_ERROR(redistribute_adjoint(gradient, at_rest).wait().status());
  }
  return scope.trace().totals();
}

}  // namespace

absl::Status check_planning_ranks(int ranks) {
  if (ranks > 0 && ranks % (kTensorParallel * kReplicas) == 0) return absl::OkStatus();
  return detail::invalid("with --planning, -n must be a multiple of ", kTensorParallel * kReplicas,
                         ", not ", ranks);
}

absl::StatusOr<Report> run_planning(int ranks) {
  using detail::text;
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<double> plans, milliseconds_to_plan(ranks));
  const int64_t start = now_ns();
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<GroupTotals> totals, trace_training_step(ranks));
  const double dry_run = 1e-6 * (now_ns() - start);
  const double worst = std::ranges::max(plans);

  std::string table = text(plans.size(), " first redistributions on ", ranks, " ranks: median ",
                           median(plans), " ms, worst ", worst, " ms\na dry run of ", kDryRunLayers,
                           " layers: ", dry_run, " ms\n");
  std::vector<Json> groups;
  for (const GroupTotals& total : totals) {
    groups.push_back(Json::object(
        {{"group", total.group}, {"calls", total.calls}, {"bytes_sent", total.bytes_sent}}));
    table +=
        text("  ", total.group, ": ", total.calls, " calls, ", total.bytes_sent, " bytes sent\n");
  }
  return Report{table, Json::object({{"ranks", ranks},
                                     {"plans", plans.size()},
                                     {"plan_median_ms", median(plans)},
                                     {"plan_worst_ms", worst},
                                     {"dry_run_ms", dry_run},
                                     {"groups", groups}})};
}

}  // namespace funcol::tools::bench
