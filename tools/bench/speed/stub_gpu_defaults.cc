// A weak definition of every function that funcol loads, which counts the call and returns success.
// The definitions in stub_gpu.cc take precedence.
#include "nccl/nccl_api.h"
#include "stub_gpu.h"

extern "C" int funcol_stub_succeed() {
  funcol_stub_counters.calls.fetch_add(1, std::memory_order_relaxed);
  return 0;
}

// Expands its argument first, since cuda.h turns some names into their versioned forms.
#define FUNCOL_SYMBOL_OF(name) #name
#define FUNCOL_STUB_CALL(name)                                                           \
  extern "C" [[gnu::weak, gnu::alias("funcol_stub_succeed")]] int stub_##name() __asm__( \
      FUNCOL_SYMBOL_OF(name));

// NOLINTBEGIN(readability-identifier-naming)
FUNCOL_CUDA_CALLS(FUNCOL_STUB_CALL)
FUNCOL_NCCL_CALLS(FUNCOL_STUB_CALL)
// NOLINTEND(readability-identifier-naming)
