// Cases of one call on a DTensor. The layouts are not checked here, so that a case can test the
// library's refusal.
#include <functional>
#include <utility>

#include "base/status.h"
#include "funcol/mesh/dtensor.h"
#include "workload/compare.h"
#include "workload/expectation.h"
#include "workload/issued.h"
#include "workload/layouts/geometry.h"
#include "workload/ops.h"
#include "workload/program/staged_input.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

// What a call gave: the local tensor of a DTensor, with its layout, or else a plain tensor.
struct Placed {
  Tensor local;
  std::optional<funcol::Layout> layout = {};
};

absl::StatusOr<Placed> wait_for_dtensor(const Future<DTensor>& future) {
  FUNCOL_ASSIGN_OR_RETURN(const DTensor result, future.wait());
  return Placed{result.to_local(), result.layout()};
}

class DTensorCase {
 public:
  // Refuses keys of `args` other than `keys`.
  DTensorCase(const Field& line, const MeshSpec& mesh, absl::Span<const std::string_view> keys)
      : shape_(read_shape(line["args"]["global_shape"])),
        inputs_(read_inputs(line, mesh.size(), /*one_each=*/true)),
        expectation_(line, mesh.size()) {
    line["args"].allow_only(keys);
  }

  bool is_refusal() const { return expectation_.is_refusal(); }

  // `call` is given this rank's input.
  CaseBody body(std::function<absl::StatusOr<Placed>(const Tensor&, const DeviceMesh&)> call,
                std::vector<Placement> placements) const {
    return [*this, call = std::move(call), placements = std::move(placements)](
               const DeviceMesh& mesh, int rank, std::optional<int>& collectives) -> absl::Status {
      FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup all, mesh.group(mesh.names()));
      FUNCOL_ASSIGN_OR_RETURN(const Tensor input, to_tensor(inputs_[rank][0], {all.device()}));
      const absl::StatusOr<Placed> result =
          counting_collectives(collectives, [&] { return call(input, mesh); });
      absl::Status status = expectation_.check(
          result.ok() ? as_list(result->local) : absl::StatusOr<Tensors>(result.status()), rank);
      if (is_refusal()) {
        status.Update(check_usable(mesh, all));
        return status;
      }
      FUNCOL_RETURN_IF_ERROR(status);
      FUNCOL_RETURN_IF_ERROR(compare_device(result->local, all.device()));
      if (!result->layout) return absl::OkStatus();
      return compare_layout(result->layout->shape(), result->layout->placements(), shape_,
                            placements);
    };
  }

  // As `body`, for a call on the DTensor that has the inputs as its pieces and `from` as its
  // placements.
  CaseBody body_from(std::vector<Placement> from,
                     std::function<absl::StatusOr<Placed>(DTensorOperand)> call,
                     std::vector<Placement> placements) const {
    return body(
        [shape = shape_, from = std::move(from), call = std::move(call)](const Tensor& local,
                                                                         const DeviceMesh& mesh) {
          return call(DTensor::from_local(local, mesh, from, {.shape = shape, .agree = false}));
        },
        std::move(placements));
  }

 private:
  // A call that every rank refuses leaves the mesh's groups usable.
  static absl::Status check_usable(const DeviceMesh& mesh, const ProcessGroup& all) {
    absl::Status status = barrier(all).wait();
    for (int dim = 0; dim < mesh.ndim(); ++dim) status.Update(barrier({mesh, dim}).wait());
    return status;
  }

  Shape shape_;
  std::vector<std::vector<Array>> inputs_;
  Expectation expectation_;
};

// The row-major place of (root, root, ...), or -1 if that is outside the mesh.
int place_of_root(int root, const MeshSpec& mesh) {
  int place = 0;
  for (const int size : mesh.shape) {
    if (root < 0 || root >= size) return -1;
    place = place * size + root;
  }
  return place;
}

}  // namespace

CaseBody read_distribute_tensor(const Field& line, const MeshSpec& mesh) {
  const DTensorCase parsed(line, mesh, {"global_shape", "to", "root"});
  const std::vector<Placement> to = read_placements(line["args"]["to"]);
  const int source = place_of_root(line["args"]["root"].integer(), mesh);
  return parsed.body(
      [to, source](const Tensor& whole, const DeviceMesh& devices) {
        return wait_for_dtensor(distribute_tensor(whole, devices, to, {.source = source}));
      },
      to);
}

CaseBody read_redistribute(const Field& line, const MeshSpec& mesh) {
  const DTensorCase parsed(line, mesh, {"global_shape", "from", "to"});
  const std::vector<Placement> to = read_placements(line["args"]["to"]);
  return parsed.body_from(
      read_placements(line["args"]["from"]),
      [to](DTensorOperand x) { return wait_for_dtensor(redistribute(std::move(x), to)); }, to);
}

CaseBody read_full_tensor(const Field& line, const MeshSpec& mesh) {
  const DTensorCase parsed(line, mesh, {"global_shape", "from"});
  const auto call = [](DTensorOperand x) -> absl::StatusOr<Placed> {
    FUNCOL_ASSIGN_OR_RETURN(Tensor whole, full_tensor(std::move(x)).wait());
    return Placed{std::move(whole)};
  };
  return parsed.body_from(read_placements(line["args"]["from"]), call, {});
}

CaseBody read_redistribute_backward(const Field& line, const MeshSpec& mesh) {
  const DTensorCase parsed(line, mesh, {"forward", "global_shape", "from", "to", "grad"});
  const std::vector<Placement> from = read_placements(line["args"]["from"]);
  // The adjoint does not depend on "to", but the key must be well formed.
  read_placements(line["args"]["to"]);
  return parsed.body_from(
      read_placements(line["args"]["grad"]),
      [from](DTensorOperand gradient) {
        return wait_for_dtensor(redistribute_adjoint(std::move(gradient), from));
      },
      parsed.is_refusal() ? std::vector<Placement>() : read_placements(line["expect_placements"]));
}

}  // namespace funcol::tools
