// A reader for each kind of case. The readers throw FormatError.
#pragma once

#include "common/json.h"
#include "workload/call.h"
#include "workload/case.h"

namespace funcol::tools {

CaseBody read_collective(Collective call, const Field& line, const MeshSpec& mesh);
CaseBody read_mesh_view(const Field& line, const MeshSpec& mesh);
CaseBody read_distribute_tensor(const Field& line, const MeshSpec& mesh);
CaseBody read_redistribute(const Field& line, const MeshSpec& mesh);
CaseBody read_full_tensor(const Field& line, const MeshSpec& mesh);
CaseBody read_backward(const Field& line, const MeshSpec& mesh);
// For a `backward` whose forward call is redistribute.
CaseBody read_redistribute_backward(const Field& line, const MeshSpec& mesh);
CaseBody read_program_case(const Field& line, const MeshSpec& mesh);
CaseBody read_layout_program_case(const Field& line, const MeshSpec& mesh);

}  // namespace funcol::tools
