#pragma once

#include <string>
#include <string_view>

#include "common/json.h"
#include "workload/layouts/layout_program.h"

namespace funcol::tools {

// A line of a case file, without its end.
std::string program_line(const LayoutProgram& program, std::string_view id);

// Throws FormatError, also for a program that `stages_of` refuses.
LayoutProgram read_layout_program(const Field& line, const MeshSpec& mesh);

}  // namespace funcol::tools
