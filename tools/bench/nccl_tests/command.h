// The sweep of `funcol bench` behind the names and command lines of nccl-tests' programs.
#pragma once

#include <string>
#include <string_view>

namespace funcol::tools::bench::nccl_tests {

// Whether `name` is "all_reduce_perf" or another program that funcol provides.
bool is_program(std::string_view name);

// Gives the exit status. `argv[0]` is not read.
int run_program(const std::string& name, int argc, const char* const* argv);

}  // namespace funcol::tools::bench::nccl_tests
