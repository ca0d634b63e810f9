#include <absl/strings/str_join.h>

#include <functional>

#include "workload/compare.h"
#include "workload/expectation.h"

namespace funcol::tools {
namespace {

using View = std::function<absl::StatusOr<DeviceMesh>(const DeviceMesh&)>;

View read_view(const Field& step) {
  enum class Kind { kSlice, kFlatten, kUnflatten };
  const auto kind = step["kind"].choice<Kind>({"slice", "flatten", "unflatten"});
  if (kind == Kind::kFlatten) {
    return [name = step["name"].string()](const DeviceMesh& mesh) { return mesh.flatten(name); };
  }
  const std::vector<std::string> names = step["names"].strings();
  if (kind == Kind::kSlice) {
    return [names](const DeviceMesh& mesh) {
      return mesh.slice(std::vector<std::string_view>(names.begin(), names.end()));
    };
  }
  const std::vector<int> sizes = step["sizes"].integers();
  if (sizes.size() != names.size()) step.refuse("needs as many sizes as names");
  return [names, sizes, dim = step["dim"].string()](const DeviceMesh& mesh) {
    return mesh.unflatten(dim, mesh_dims(names, sizes));
  };
}

absl::StatusOr<Tensor> int64_tensor(absl::Span<const int> values, absl::Span<const int> shape) {
  return Tensor::from_values<int64_t>(std::vector<int64_t>(values.begin(), values.end()),
                                      Shape(shape.begin(), shape.end()));
}

absl::StatusOr<Tensors> ranks_and_coordinate(const absl::StatusOr<DeviceMesh>& view) {
  FUNCOL_RETURN_IF_ERROR(view.status());
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<int> coordinate, view->coordinate());
  Tensors both(2);
  FUNCOL_ASSIGN_OR_RETURN(both[0], int64_tensor(view->ranks(), view->shape()));
  FUNCOL_ASSIGN_OR_RETURN(both[1], int64_tensor(coordinate, {view->ndim()}));
  return both;
}

}  // namespace

Case read_mesh_view(const Field& line, const MeshSpec& mesh) {
  const std::vector<View> views = line["args"]["steps"].list(read_view);
  const Expectation expectation(line, mesh.size());
  const std::vector<std::string> names =
      expectation.is_refusal() ? std::vector<std::string>() : line["expect_names"].strings();
  const auto body = [=](const DeviceMesh& devices, int rank,
                        const std::string& /*folder*/) -> absl::Status {
    absl::StatusOr<DeviceMesh> view = devices;
    for (size_t step = 0; view.ok() && step < views.size(); ++step) view = views[step](*view);
    FUNCOL_RETURN_IF_ERROR(expectation.check(ranks_and_coordinate(view), rank, Device::cpu()));
    if (expectation.is_refusal()) return absl::OkStatus();
    const std::vector<std::string> got(view->names().begin(), view->names().end());
    if (got == names) return absl::OkStatus();
    return wrong_result("the view's dims are ", absl::StrJoin(got, ", "), "; expected ",
                        absl::StrJoin(names, ", "));
  };
  return {mesh, body};
}

}  // namespace funcol::tools
