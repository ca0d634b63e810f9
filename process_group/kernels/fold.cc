#include "kernels/fold.h"

#include <algorithm>
#include <type_traits>

#include "kernels/fold_halves.h"
#include "kernels/fold_rules.h"
#include "kernels/standard_arithmetic.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

// `out` either overlaps no term or is exactly a term, so iterations are independent.
#if defined(__clang__)
#define FUNCOL_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define FUNCOL_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace funcol::detail {
namespace {

constexpr bool is_bitwise(ReduceOp op) {
  return op == ReduceOp::kBitAnd || op == ReduceOp::kBitOr || op == ReduceOp::kBitXor;
}

// Folds the bytes from `from` up to `bytes`.
template <class Format, ReduceOp kOp>
void fold_range(Terms terms, std::byte* result, int64_t from, int64_t bytes) {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;
  // Elements that are folded at a time, in an accumulator that stays in the first-level cache. The
  // elements of a bitwise op are bytes.
  constexpr int64_t kBlock = is_bitwise(kOp) ? 4096 : 512;
  const int64_t count = (bytes - from) / static_cast<int64_t>(sizeof(Stored));
  const auto size = static_cast<int>(terms.size());
  const auto term = [&](int index) { return reinterpret_cast<const Stored*>(terms[index] + from); };
  auto* out = reinterpret_cast<Stored*>(result + from);
  if (size == 2) {
    const Stored* left = term(0);
    const Stored* right = term(1);
    FUNCOL_INDEPENDENT
    for (int64_t i = 0; i < count; ++i) {
      const Wide folded = combine<kOp>(Format::widen(left[i]), Format::widen(right[i]));
      out[i] = Format::narrow(conclude<kOp>(folded, 2));
    }
    return;
  }
  for (int64_t at = 0; at < count; at += kBlock) {
    const int64_t length = std::min(kBlock, count - at);
    Wide folded[kBlock];
    const Stored* first = term(0) + at;
    for (int64_t i = 0; i < length; ++i) folded[i] = Format::widen(first[i]);
    for (int index = 1; index < size; ++index) {
      const Stored* next = term(index) + at;
      for (int64_t i = 0; i < length; ++i) {
        folded[i] = combine<kOp>(folded[i], Format::widen(next[i]));
      }
    }
    for (int64_t i = 0; i < length; ++i) {
      out[at + i] = Format::narrow(conclude<kOp>(folded[i], size));
    }
  }
}

template <class Format, ReduceOp kOp>
FUNCOL_AVX2 void fold_avx2(Terms terms, std::byte* out, int64_t bytes) {
  fold_range<Format, kOp>(terms, out, 0, bytes);
}

}  // namespace

InstructionSet best_instruction_set() {
#if defined(__x86_64__)
  static const bool avx2 = [] {
    unsigned a = 0, b = 0, c = 0, d = 0;
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) != 0 &&
           (c & bit_F16C) != 0;
  }();
  if (avx2) return InstructionSet::kAvx2;
#endif
  return InstructionSet::kBaseline;
}

void fold(DType dtype, ReduceOp op, Terms terms, std::byte* out, int64_t bytes,
          InstructionSet instructions) {
  [[maybe_unused]] const StandardArithmetic arithmetic;
  const bool avx2 = instructions == InstructionSet::kAvx2;
  visit_fold_rule(dtype, op, [&]<class Given, ReduceOp kOp>(Given, OpTag<kOp>) {
    constexpr size_t kSize = sizeof(typename Given::Stored);
    // A bitwise op on integers of any size shares the loops for bytes.
    using Format = std::conditional_t<is_bitwise(kOp) && kSize != 1, FormatOf<uint8_t>, Given>;
    if (!avx2) return fold_range<Format, kOp>(terms, out, 0, bytes);
    if constexpr (kSize == 2 && std::is_floating_point_v<typename Format::Wide>) {
      const int64_t done = fold_halves_avx2(dtype, kOp, terms, out, bytes);
      if (done < bytes) fold_range<Format, kOp>(terms, out, done, bytes);
    } else {
      fold_avx2<Format, kOp>(terms, out, bytes);
    }
  });
}

}  // namespace funcol::detail
