// A layout program: one global tensor, and calls that move it between layouts. docs/dev/formats.md
// gives its form in files, which users keep, so the meanings and names here never change.
#pragma once

#include <absl/status/statusor.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "funcol/mesh/placement.h"
#include "workload/program/plan.h"
#include "workload/program/program.h"

namespace funcol::tools {

// kFromLocal and kDistribute start a program, and the other calls continue a program.
enum class LayoutCall {
  kFromLocal,
  kDistribute,
  kRedistribute,
  kSaveAndLoad,
  kUnshard,
  kFullTensor
};
inline constexpr std::array<std::string_view, 6> kLayoutCallNames = {
    "from_local", "distribute_tensor", "redistribute", "save_and_load", "unshard", "full_tensor"};

inline constexpr int kMaxSections = 64;

struct LayoutStep {
  LayoutCall call = LayoutCall::kFromLocal;
  // For every call but unshard and full_tensor. With no mesh the result stays on the input's, and
  // the first step's is on the program's. Equal meshes in a program are one DeviceMesh.
  std::vector<Placement> placements = {};
  std::optional<MeshSpec> mesh = {};
  // from_local: whether the ranks compare their pieces, and whether they are told the global shape.
  bool agree = true;
  bool shape_given = true;
  // from_local: whether the ranks of the mesh are told the sizes of a SizedShard.
  bool sizes_given = true;
  // distribute_tensor: a row-major place in the mesh.
  int source = 0;
  // For every step but the first: the earlier step whose future is the input, and the transport
  // dtype.
  int input = 0;
  std::optional<DType> cast = {};
  // Whether the call goes without `reproducible`. The values must then make the order of a fold
  // moot.
  bool any_order = false;
  // redistribute: whether it is made with the step before it, in one call on a list.
  bool in_list = false;
  // unshard: a mesh dim.
  std::string kept = {};
  // One for each rank, with only `delay_us`, `waiting`, `lag` and `check_first` in use.
  std::vector<Part> parts = {};

  std::string_view name() const { return kLayoutCallNames.at(static_cast<size_t>(call)); }
  bool starts() const { return call <= LayoutCall::kDistribute; }
  bool takes_placements() const { return call <= LayoutCall::kSaveAndLoad; }
  bool saves() const { return call == LayoutCall::kSaveAndLoad; }

  friend bool operator==(const LayoutStep&, const LayoutStep&) = default;
};

// How one rank holds the tensor that it gives to the first step. The fields are as in Input and
// Part, and the streams serve every step.
struct Holding {
  Storage storage = Storage::kOwned;
  Layout layout = Layout::kContiguous;
  int axis = 0;
  int stream = 0;
  int result_stream = 0;

  bool has_axis() const { return Input{.layout = layout}.has_axis(); }

  friend bool operator==(const Holding&, const Holding&) = default;
};

struct LayoutProgram {
  // It has every rank.
  MeshSpec mesh = {};
  DType dtype = DType::kFloat32;
  Shape shape = {};
  // As in Input, for the elements of `terms()`.
  std::optional<Array> data = {};
  Fill fill = Fill::kBits;
  uint32_t seed = 0;
  std::optional<int64_t> corrupt = {};
  // A dim along which the values repeat, so that a rank can hold them expanded.
  std::optional<int> repeated_dim = {};
  // One for each rank.
  std::vector<Holding> holdings = {};
  std::vector<LayoutStep> steps = {};

  // The global tensors that the program starts from, stacked on a new dim 0: one for each place
  // along from_local's Partial dims. This needs a first step with a placement for each mesh dim.
  Input terms() const;
  // The mesh of a step's result. This needs each input up to that step to be an earlier step.
  const MeshSpec& mesh_of(int step) const;
  // Whether a step with `in_list` could be made with the steps before it.
  bool can_join_list(int step) const;
  bool saves() const { return std::ranges::any_of(steps, &LayoutStep::saves); }

  friend bool operator==(const LayoutProgram&, const LayoutProgram&) = default;
};

// A step's result but for its values, and how its terms come from the terms of the step's input.
struct Stage {
  DType dtype = DType::kFloat32;
  MeshSpec mesh = {};
  // With front dims.
  std::vector<Placement> placements = {};
  // Whether the value goes to another mesh or through a checkpoint, which no term does.
  bool leaves_mesh = false;
  // The input's mesh dims that stop being Partial, and the result's that become Partial. A change
  // of op does both.
  std::vector<int> folded = {};
  std::vector<int> spread = {};
  // Whether arithmetic had a part in the values, after which a NaN's other bits are not fixed.
  bool computed = false;
};

// Whether a checkpoint can hold the dtype.
constexpr bool can_save(DType dtype) { return dtype != DType::kComplex128; }

// Returns a Stage for each step, unless the program makes no sense or its ranks' references would
// together hold more than `max_bytes`. Files can say anything, so nothing else is used before this
// passes.
absl::StatusOr<std::vector<Stage>> stages_of(const LayoutProgram& program,
                                             int64_t max_bytes = kMaxProgramBytes);

}  // namespace funcol::tools
