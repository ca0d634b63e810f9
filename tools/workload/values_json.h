// The parts of the case format that several ops share.
#pragma once

#include "common/json.h"
#include "funcol/mesh/placement.h"
#include "funcol/process_group/reduce_op.h"
#include "workload/array.h"
#include "workload/mesh_spec.h"

namespace funcol::tools {

inline constexpr int kCaseFormat = 1;

// The index of the row of `table` that has this name.
template <class Table>
size_t read_row(const Field& name, const Table& table) {
  std::vector<std::string_view> names(table.size());
  for (size_t row = 0; row < names.size(); ++row) names[row] = table[row].name;
  return name.choice<size_t>(names);
}

DType read_dtype(const Field& name);
ReduceOp read_reduce_op(const Field& name);
Shape read_shape(const Field& lengths);

Array read_elements(const Field& data, DType dtype, const Shape& shape);
Json elements_json(const Array& array);

// One list of {"shape", "data"} for each rank.
std::vector<std::vector<Array>> read_tensor_lists(const Field& lists, DType dtype, int ranks);
// A case's `inputs`.
std::vector<std::vector<Array>> read_inputs(const Field& line, int ranks, bool one_each);

std::vector<Placement> read_placements(const Field& list);

// With `world`, the mesh may have only some of that many ranks.
MeshSpec read_mesh(const Field& mesh, std::optional<int> world = {});
Json mesh_json(const MeshSpec& mesh);
// The keys that every case has.
Json case_json(std::string_view id, const MeshSpec& mesh, std::string_view op);

}  // namespace funcol::tools
