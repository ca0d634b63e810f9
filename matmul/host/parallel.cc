#include "host/parallel.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/fork.h"
#include "base/standard_arithmetic.h"

// omp.h belongs to one compiler, and clang-tidy cannot read another's.
extern "C" int omp_get_max_threads();
extern "C" void omp_set_num_threads(int count);

namespace funcol::detail::host {

void keep_forked_children_to_one_thread() {
  // Not in a fork handler, where LLVM's OpenMP may still hold its locks.
  static const ForkGuard guard;
  if (guard.inherited()) omp_set_num_threads(1);
}

int thread_count() { return omp_get_max_threads(); }

void parallel_for(int64_t count, int64_t weight,
                  absl::FunctionRef<void(int64_t begin, int64_t end)> body) {
  // Fewer elements take about as long as it does to hand them to another thread.
  constexpr int64_t kLeastForThread = 32 << 10;
  keep_forked_children_to_one_thread();
  const int64_t parts = std::clamp<int64_t>(count * weight / kLeastForThread, 1, thread_count());
  const int64_t each = round_up<int64_t>(divide_up(count, parts), 32);
  const auto run_part = [&](int64_t part) {
    const StandardArithmetic arithmetic;
    if (part * each < count) body(part * each, std::min(count, (part + 1) * each));
  };
  if (parts == 1) return run_part(0);
  // The team keeps its size, since OpenMP ends the threads that a smaller one leaves out.
#pragma omp parallel for schedule(static, 1)
  for (int64_t part = 0; part < parts; ++part) run_part(part);
}

}  // namespace funcol::detail::host
