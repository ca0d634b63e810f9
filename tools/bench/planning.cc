#include "bench/planning.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/deadline.h"
#include "base/status.h"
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
      const absl::Duration start = detail::monotonic_now();
      FUNCOL_RETURN_IF_ERROR(redistribute(x, to).wait().status());
      times.push_back(absl::ToDoubleMilliseconds(detail::monotonic_now() - start));
    }
  }
  std::ranges::sort(times);
  return times;
}

// Each layer gathers a weight of its own shape, reduces an activation, and reduces the gradient.
absl::StatusOr<std::vector<GroupTotals>> trace_training_step(int ranks) {
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, dry_mesh(ranks));
  const PlacementsOfMesh at_rest{Replicate(), StridedShard(0, kTensorParallel), Shard(0)};
  const TraceScope scope;
  for (int layer = 0; layer < kDryRunLayers; ++layer) {
    const std::vector<int64_t> shape{8192 + layer, 4096};
    FUNCOL_RETURN_IF_ERROR(
        unshard(meta_dtensor(mesh, at_rest, shape), "tp", {.dtype = DType::kBFloat16})
            .wait()
            .status());
    FUNCOL_RETURN_IF_ERROR(
        all_reduce(Tensor::meta({2048, 4096}, DType::kBFloat16), ReduceOp::kSum, {mesh, "tp"})
            .wait()
            .status());
    FUNCOL_RETURN_IF_ERROR(
        redistribute_adjoint(meta_dtensor(mesh, {Partial(), Partial(), Shard(0)}, shape), at_rest)
            .wait()
            .status());
  }
  return scope.trace().totals();
}

}  // namespace

absl::StatusOr<std::string> measure_planning(int ranks, bool json) {
  using detail::text;
  if (ranks < 1 || ranks % (kTensorParallel * kReplicas) != 0) {
    return detail::invalid("with --planning, -n must be a multiple of ",
                           kTensorParallel * kReplicas, ", not ", ranks);
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<double> plans, milliseconds_to_plan(ranks));
  const absl::Duration start = detail::monotonic_now();
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<GroupTotals> totals, trace_training_step(ranks));
  const double dry_run = absl::ToDoubleMilliseconds(detail::monotonic_now() - start);
  const double median = plans[plans.size() / 2];

  nlohmann::ordered_json document{{"ranks", ranks},
                                  {"plans", plans.size()},
                                  {"plan_median_ms", median},
                                  {"plan_worst_ms", plans.back()},
                                  {"dry_run_ms", dry_run}};
  std::string table = text(plans.size(), " first redistributions on ", ranks, " ranks: median ",
                           median, " ms, worst ", plans.back(), " ms\na dry run of ", kDryRunLayers,
                           " layers: ", dry_run, " ms\n");
  for (const GroupTotals& total : totals) {
    document["groups"].push_back(
        {{"group", total.group}, {"calls", total.calls}, {"bytes_sent", total.bytes_sent}});
    table +=
        text("  ", total.group, ": ", total.calls, " calls, ", total.bytes_sent, " bytes sent\n");
  }
  return json ? text(document.dump(), "\n") : table;
}

}  // namespace funcol::tools::bench
