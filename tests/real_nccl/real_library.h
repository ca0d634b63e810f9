// The real libnccl, loaded with its CUDA runtime and its kernel launches redirected to this
// harness.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace funcol::real_nccl {

struct Replacement {
  template <class Function>
  Replacement(std::string_view symbol, Function* replacement)
      : name(symbol), function(reinterpret_cast<void*>(replacement)) {}

  // As in a symbol table, so mangled for C++.
  std::string_view name;
  void* function;
};
using Replacements = std::vector<Replacement>;

// Looks up an export of the real library, or returns null. The first call loads
// FUNCOL_REAL_NCCL_LIBRARY, and ends the process with the reason if loading fails.
void* find_real(const char* name);
// For choosing between the two CUDA runtimes' signatures, once the library is loaded.
bool built_with_cuda_12();

[[noreturn]] void give_up(const std::string& why);

// The functions that replace the real library's own, one list for each file of the harness.
Replacements runtime_functions();
Replacements runtime_memory_functions();
Replacements driver_memory_functions();
Replacements launch_functions();
Replacements socket_functions();

}  // namespace funcol::real_nccl
