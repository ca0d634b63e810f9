#pragma once

#include <string>
#include <string_view>

#include "common/json.h"
#include "workload/program/program.h"

namespace funcol::tools {

// A line of a case file, without its end.
std::string program_line(const Program& program, std::string_view id);

// Throws FormatError. Whether the steps make sense is for Plan to say.
Program read_program(const Field& line, const MeshSpec& mesh);

}  // namespace funcol::tools
