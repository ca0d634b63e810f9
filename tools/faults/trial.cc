#include "faults/trial.h"

#include <numeric>

#include "base/status.h"

namespace funcol::tools::faults {

std::vector<int> Trial::members(int dim, int rank) const {
  if (dim != kWorld) return mesh.members(rank, {mesh.names[dim]}).value();
  std::vector<int> all(ranks());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::string_view name_of(FaultKind kind) {
  constexpr std::string_view kNames[] = {"no fault", "kill", "short stall", "stall", "mismatch"};
  return kNames[static_cast<int>(kind)];
}

std::string_view name_of(Moment moment) {
  constexpr std::string_view kNames[] = {"in init", "in DeviceMesh::create", "between calls",
                                         "in a call", "in a large copy"};
  return kNames[static_cast<int>(moment)];
}

std::string_view name_of(Difference difference) {
  constexpr std::string_view kNames[] = {"length", "transposed shape", "dtype",       "op",
                                         "root",   "collective",       "split sizes", "mesh dim"};
  return kNames[static_cast<int>(difference)];
}

std::string describe(const Trial& trial, const Call& call) {
  constexpr std::string_view kNames[] = {"all_reduce",
                                         "all_gather_tensor",
                                         "reduce_scatter_tensor",
                                         "all_to_all_single",
                                         "broadcast",
                                         "scatter",
                                         "permute_tensor",
                                         "gather",
                                         "reduce",
                                         "uneven all_to_all_single",
                                         "exchange",
                                         "send and recv",
                                         "barrier"};
  return detail::text(kNames[static_cast<int>(call.collective)], " on ",
                      call.dim == kWorld ? "the world" : trial.mesh.names[call.dim]);
}

std::string mesh_words(const MeshSpec& mesh) {
  std::string words;
  for (size_t dim = 0; dim < mesh.names.size(); ++dim) {
    words += detail::text(dim == 0 ? "" : ",", mesh.names[dim], "=", mesh.shape[dim]);
  }
  return words;
}

}  // namespace funcol::tools::faults
