// A reader for each kind of case. The readers throw FormatError.
#pragma once

#include "common/json.h"
#include "workload/call.h"
#include "workload/case.h"

namespace funcol::tools {

// kBackward is the adjoint of redistribute.
enum class DTensorCall { kDistribute, kRedistribute, kFullTensor, kBackward };

// If the op is `backward`, the case calls the adjoint of `call`.
CaseBody read_collective(Collective call, const Field& line, const MeshSpec& mesh);
CaseBody read_mesh_view(const Field& line, const MeshSpec& mesh);
CaseBody read_dtensor_case(DTensorCall call, const Field& line, const MeshSpec& mesh);
CaseBody read_program_case(const Field& line, const MeshSpec& mesh);
CaseBody read_layout_program_case(const Field& line, const MeshSpec& mesh);

}  // namespace funcol::tools
