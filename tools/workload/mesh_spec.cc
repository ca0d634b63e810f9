#include "workload/mesh_spec.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <functional>
#include <numeric>
#include <set>
#include <utility>

#include "base/status.h"

namespace funcol::tools {
namespace {

using detail::invalid;

bool has_repeats(const std::vector<std::string>& names) {
  return std::set<std::string>(names.begin(), names.end()).size() != names.size();
}

}  // namespace

absl::StatusOr<MeshSpec> MeshSpec::make(std::vector<std::string> names, std::vector<int> shape,
                                        std::vector<int> ranks) {
  if (shape.empty() || std::ssize(shape) > kMaxCaseRanks) {
    return invalid("the mesh has ", shape.size(), " dims, but needs 1 to ", kMaxCaseRanks);
  }
  if (names.size() != shape.size()) {
    return invalid("the mesh has ", names.size(), " names for ", shape.size(), " dims");
  }
  if (has_repeats(names) || std::ranges::count(names, "") > 0) {
    return invalid("each mesh dim needs a name of its own");
  }
  int count = 1;
  for (const int size : shape) {
    if (size < 1) return invalid("a mesh dim has size ", size, ", but needs at least 1");
    if (size > kMaxCaseRanks / count) {
      return invalid("the mesh has more ranks than the limit of ", kMaxCaseRanks);
    }
    count *= size;
  }
  std::vector<int> ascending(count);
  std::iota(ascending.begin(), ascending.end(), 0);
  if (ranks.empty()) ranks = ascending;
  if (!std::ranges::is_permutation(ranks, ascending)) {
    return invalid("the mesh's ranks must name each of 0 to ", count - 1, " once");
  }
  return MeshSpec{std::move(names), std::move(shape), std::move(ranks)};
}

absl::StatusOr<MeshSpec> MeshSpec::make_within(int world, std::vector<std::string> names,
                                               std::vector<int> shape, std::vector<int> ranks) {
  FUNCOL_ASSIGN_OR_RETURN(MeshSpec mesh, make(std::move(names), std::move(shape)));
  if (ranks.empty()) ranks = mesh.ranks;
  const std::set<int> distinct(ranks.begin(), ranks.end());
  if (ranks.size() != mesh.ranks.size() || distinct.size() != ranks.size() ||
      *distinct.begin() < 0 || *distinct.rbegin() >= world) {
    return invalid("the mesh needs ", mesh.size(), " different ranks, from 0 to ", world - 1);
  }
  mesh.ranks = std::move(ranks);
  return mesh;
}

std::vector<int> MeshSpec::coordinate(int rank) const {
  std::vector<int> result(shape.size());
  int place = index_of(ranks, rank);
  for (size_t dim = shape.size(); dim-- > 0; place /= shape[dim]) result[dim] = place % shape[dim];
  return result;
}

std::vector<int> MeshSpec::ranks_along(int rank, const std::vector<int>& dims) const {
  const std::vector<int> own = coordinate(rank);
  std::vector<int> places = {index_of(ranks, rank)};
  for (const int dim : dims) {
    const int stride =
        std::accumulate(shape.begin() + dim + 1, shape.end(), 1, std::multiplies<>());
    std::vector<int> spread;
    for (const int place : places) {
      for (int along = 0; along < shape[dim]; ++along) {
        spread.push_back(place + (along - own[dim]) * stride);
      }
    }
    places = std::move(spread);
  }
  for (int& place : places) place = ranks[place];
  return places;
}

absl::StatusOr<std::vector<int>> MeshSpec::members(int rank,
                                                   const std::vector<std::string>& dims) const {
  if (dims.empty() || has_repeats(dims)) return invalid("a group needs mesh dims, each named once");
  std::vector<int> numbers;
  for (const std::string& name : dims) {
    if (numbers.emplace_back(index_of(names, name)) == std::ssize(names)) {
      return invalid("the mesh has no dim \"", name, "\"; it has ", absl::StrJoin(names, ", "));
    }
  }
  return ranks_along(rank, numbers);
}

absl::StatusOr<MeshSpec> parse_mesh(std::string_view text) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(text), ',');
  std::vector<std::string> names;
  std::vector<int> shape;
  for (const std::string& part : parts) {
    const std::vector<std::string> sides = absl::StrSplit(part, '=');
    if (sides.size() != 2 || !absl::SimpleAtoi(sides[1], &shape.emplace_back())) {
      return invalid("\"", part, "\" is not NAME=SIZE, as in dp=2,tp=4");
    }
    names.emplace_back(absl::StripAsciiWhitespace(sides[0]));
  }
  return MeshSpec::make(std::move(names), std::move(shape));
}

std::string mesh_text(const MeshSpec& mesh) {
  std::string words;
  for (size_t dim = 0; dim < mesh.names.size(); ++dim) {
    words += detail::text(dim == 0 ? "" : ",", mesh.names[dim], "=", mesh.shape[dim]);
  }
  return words;
}

std::vector<MeshDim> mesh_dims(const std::vector<std::string>& names,
                               const std::vector<int>& sizes) {
  std::vector<MeshDim> dims(names.size());
  for (size_t dim = 0; dim < dims.size(); ++dim) dims[dim] = {names[dim], sizes[dim]};
  return dims;
}

absl::StatusOr<DeviceMesh> create_mesh(const ProcessGroup& world, const MeshSpec& spec,
                                       std::optional<absl::Duration> timeout) {
  return DeviceMesh::create(world, mesh_dims(spec.names, spec.shape),
                            {.timeout = timeout, .ranks = spec.ranks});
}

}  // namespace funcol::tools
