#include <utility>

#include "check.h"

namespace user {

void use_mesh(const DeviceMesh& mesh, int rank) {
  CHECK(mesh.ndim() == 2 && mesh.size() == 4 && mesh.shape()[0] == 2 && mesh.names()[1] == "tp");
  CHECK(mesh.ranks()[3] == 3 && mesh.dim_index("tp").value() == 1 && mesh.size("dp").value() == 2);
  CHECK(mesh.contains_this_rank() && mesh.coordinate().value() == std::vector{rank / 2, rank % 2});
  CHECK(mesh.coordinate("tp").value() == rank % 2 &&
        mesh.coordinate_of(2).value() == std::vector{1, 0});
  CHECK(mesh.rank_at({1, 1}).value() == 3 && mesh.group(-1).value() == mesh.group("tp").value());
  CHECK(mesh.group({"dp", "tp"}).value() == mesh.group(mesh.names()).value());
  CHECK(mesh.slice({"dp"}).value().size() == 2 && prints(mesh));
  const DeviceMesh flat = mesh.flatten("all").value();
  CHECK(flat == mesh.flatten({"dp", "tp"}, "all").value());
  CHECK(flat.unflatten("all", {{"dp", 2}, {"tp", 2}}).value() == mesh);
  CHECK(floats(all_reduce(row({1}), ReduceOp::kSum, {mesh, "dp"})) == Floats{2});
  CHECK(floats(all_reduce(row({1}), ReduceOp::kSum, {mesh, 0})) == Floats{2});
  CHECK(floats(all_reduce(row({1}), ReduceOp::kSum, {mesh, {"dp", "tp"}})) == Floats{4});
}

void use_layouts() {
  static_assert(Placement() == Replicate() && Replicate().is_replicate() &&
                Replicate().kind() == Placement::Kind::kReplicate);
  static_assert(Shard(1).is_shard() && Shard(1).dim() == 1 &&
                Shard(1).kind() == Placement::Kind::kShard);
  static_assert(StridedShard(0, 4).split_factor() == 4 &&
                StridedShard(0, 4).kind() == Placement::Kind::kStridedShard);
  static_assert(Partial().is_partial() && Partial(ReduceOp::kMax).op() == ReduceOp::kMax &&
                Partial().kind() == Placement::Kind::kPartial);
  CHECK(parse_placement("SS(0,4)").value() == StridedShard(0, 4) && prints(Shard(0)));

  const Layout layout = Layout::create({{"tp", 4}}, {Shard(0)}, {5, 3}).value();
  CHECK(layout.mesh_dims()[0].size == 4 && layout.placements()[0] == Shard(0) &&
        layout.shape()[0] == 5);
  CHECK(layout.shard({2}).value() == ShardExtent{.offset = {4, 0}, .shape = {1, 3}});
  CHECK(layout.with_placements({Shard(1)}).value() != layout && prints(layout));

  const RedistributePlan plan =
      RedistributePlan::create(layout, {Replicate()}, DType::kFloat32, DType::kBFloat16).value();
  CHECK(plan.collectives() == 1 && plan.steps()[0].mesh_dims == std::vector{0} && prints(plan));
  CHECK(plan.traffic({3}).value() == Traffic{.bytes_sent = 0, .bytes_received = 30});
  CHECK(plan != RedistributePlan::distribute(layout, DType::kFloat32, 0).value());
  using enum PlanStep::Kind;
  CHECK(plan.steps()[0].kind == kAllGather);
  for (const PlanStep::Kind other :
       {kLocal, kAllToAll, kReduceScatter, kAllReduce, kScatter, kBroadcast})
    CHECK(other != kAllGather);
}

void use_dtensors(const DeviceMesh& mesh) {
  const Floats whole = {1, 2, 3, 4};
  const Future<DTensor> spread =
      distribute_tensor(make(whole, {2, 2}), mesh, {Shard(0), Shard(1)},
                        {.timeout = kMinute, .stream = {}, .check_first = true, .source = 0});
  const DTensor x = DTensorOperand(spread).wait_on(Stream()).value();
  x.use_on(Stream());
  CHECK(x.mesh() == mesh && x.layout() == Layout::create(mesh, x.placements(), x.shape()).value());
  CHECK(x.dtype() == DType::kFloat32 && x.device().is_cpu() && x.to_local().numel() == 1 &&
        prints(x));
  CHECK(x.shard().shape == Sizes{1, 1} && x.shard_of(3).value().offset == Sizes{1, 1});
  CHECK(x.wrapped(nullptr).unwrapped().wrapper() == nullptr);

  const RedistributeOptions options = {.timeout = kMinute,
                                       .stream = {},
                                       .check_first = true,
                                       .reproducible = true,
                                       .dtype = DType::kFloat32};
  CHECK(floats(full_tensor(x.transpose(0, 1), options)) == Floats{1, 3, 2, 4});
  CHECK(
      floats(redistribute(spread, {Replicate(), Replicate()}, options).wait().value().to_local()) ==
      whole);
  CHECK(unshard(x, "tp", options).wait().value().placements()[0] == Replicate());
  CHECK(redistribute_adjoint(x, {Partial(), Shard(0)}, options).wait().value().placements()[0] ==
        Replicate());
  CHECK(floats(full_tensor(DTensor::from_local(
            row({1}), mesh, {Partial(), Partial()},
            {.timeout = kMinute, .shape = Sizes{1}, .agree = false}))) == Floats{4});

  const auto second = [](absl::Span<const Tensor> pieces) -> absl::StatusOr<Tensor> {
    return pieces[1];
  };
  CHECK(floats(full_tensor(elementwise({x, x.transpose(0, 1)}, ElementwiseFunction(second),
                                       {.timeout = kMinute, .stream = {}, .check_first = true}))) ==
        Floats{1, 3, 2, 4});
}

}  // namespace user
