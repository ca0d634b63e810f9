#include "kernels/fold.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "base/half.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

// `out` is either apart from a term or exactly on it, so iterations are independent.
#if defined(__clang__)
#define FUNCOL_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define FUNCOL_INDEPENDENT _Pragma("GCC ivdep")
#endif

namespace funcol::detail {
namespace {

using Terms = absl::Span<const std::byte* const>;

// Elements that are folded at a time, in an accumulator that stays in the first-level cache.
constexpr int64_t kBlock = 512;

// Each format says how elements are stored and what they accumulate in.
template <class T>
struct Plain {
  using Stored = T;
  using Wide = T;
  static T widen(T value) { return value; }
  static T narrow(T value) {
    // Which of two NaNs an addition keeps depends on the instruction, so all become one.
    if constexpr (std::is_floating_point_v<T>) {
      return __builtin_isnan(value) ? std::numeric_limits<T>::quiet_NaN() : value;
    }
    return value;
  }
};

struct Bool : Plain<uint8_t> {
  static uint8_t widen(uint8_t value) { return value != 0 ? 1 : 0; }
};

template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
struct Half {
  using Stored = uint16_t;
  using Wide = float;
  static float widen(uint16_t value) { return kWiden(value); }
  static uint16_t narrow(float value) { return kNarrow(value); }
};

template <ReduceOp kOp, class T>
T combine(T left, T right) {
  if constexpr (kOp == ReduceOp::kMin || kOp == ReduceOp::kMax) {
    bool wins = kOp == ReduceOp::kMin ? right < left : right > left;
    if constexpr (std::is_floating_point_v<T>) wins |= __builtin_isnan(right) != 0;
    return wins ? right : left;
  } else if constexpr (std::is_floating_point_v<T>) {
    return kOp == ReduceOp::kProduct ? left * right : left + right;
  } else {
    // Unsigned, so that overflow wraps.
    const auto a = static_cast<std::make_unsigned_t<T>>(left);
    const auto b = static_cast<std::make_unsigned_t<T>>(right);
    if constexpr (kOp == ReduceOp::kProduct) return static_cast<T>(a * b);
    if constexpr (kOp == ReduceOp::kBitAnd) return static_cast<T>(a & b);
    if constexpr (kOp == ReduceOp::kBitOr) return static_cast<T>(a | b);
    if constexpr (kOp == ReduceOp::kBitXor) return static_cast<T>(a ^ b);
    return static_cast<T>(a + b);
  }
}

template <ReduceOp kOp, class T>
T conclude(T folded, int terms) {
  if constexpr (kOp != ReduceOp::kAvg) return folded;
  // `terms` may not fit a narrow T.
  using Divided = decltype(folded / terms);
  return static_cast<T>(static_cast<Divided>(folded) / static_cast<Divided>(terms));
}

template <class Format, ReduceOp kOp>
struct Kernel {
  using Stored = typename Format::Stored;
  using Wide = typename Format::Wide;

  static void run(Terms terms, std::byte* result, int64_t bytes) {
    const int64_t count = bytes / static_cast<int64_t>(sizeof(Stored));
    const auto size = static_cast<int>(terms.size());
    const auto term = [&](int index) { return reinterpret_cast<const Stored*>(terms[index]); };
    auto* out = reinterpret_cast<Stored*>(result);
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
};

using Float16Format = Half<widen_float16, narrow_float16>;
using Function = void (*)(Terms, std::byte*, int64_t);

struct Baseline {
  template <class Format, ReduceOp kOp>
  static void run(Terms terms, std::byte* out, int64_t bytes) {
    Kernel<Format, kOp>::run(terms, out, bytes);
  }
};

#if defined(__x86_64__)
struct Avx2 {
  // `flatten` inlines the kernel, which is thereby compiled for these instructions.
  template <class Format, ReduceOp kOp>
  [[gnu::target("avx2,f16c"), gnu::flatten]] static void run(Terms terms, std::byte* out,
                                                             int64_t bytes) {
    if constexpr (std::is_same_v<Format, Float16Format>) {
      run_float16<kOp>(terms, out, bytes);
    } else {
      Kernel<Format, kOp>::run(terms, out, bytes);
    }
  }

  // Compilers do not find the conversion instructions by themselves.
  template <ReduceOp kOp>
  [[gnu::target("avx2,f16c")]] static void run_float16(Terms terms, std::byte* result,
                                                       int64_t bytes) {
    const auto size = static_cast<int>(terms.size());
    auto* out = reinterpret_cast<uint16_t*>(result);
    for (int64_t at = 0; at < bytes / 2; at += kBlock) {
      const int64_t length = std::min(kBlock, bytes / 2 - at);
      float folded[kBlock];
      float next[kBlock];
      widen(reinterpret_cast<const uint16_t*>(terms[0]) + at, folded, length);
      for (int index = 1; index < size; ++index) {
        widen(reinterpret_cast<const uint16_t*>(terms[index]) + at, next, length);
        for (int64_t i = 0; i < length; ++i) folded[i] = combine<kOp>(folded[i], next[i]);
      }
      for (int64_t i = 0; i < length; ++i) {
        folded[i] = Plain<float>::narrow(conclude<kOp>(folded[i], size));
      }
      narrow(folded, out + at, length);
    }
  }

  [[gnu::target("avx2,f16c")]] static void widen(const uint16_t* in, float* out, int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm_loadu_si128(reinterpret_cast<const __m128i*>(in + i));
      _mm256_storeu_ps(out + i, _mm256_cvtph_ps(halves));
    }
    for (; i < count; ++i) out[i] = _cvtsh_ss(in[i]);
  }

  [[gnu::target("avx2,f16c")]] static void narrow(const float* in, uint16_t* out, int64_t count) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
      const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
      _mm_storeu_si128(reinterpret_cast<__m128i*>(out + i), halves);
    }
    for (; i < count; ++i) out[i] = narrow_float16(in[i]);
  }
};

// A program may flush subnormals or round otherwise on some threads, and ranks must still agree.
class StandardArithmetic {
 public:
  StandardArithmetic() {
    if (altered()) _mm_setcsr(saved_ & ~kModeBits);
  }
  ~StandardArithmetic() {
    if (altered()) _mm_setcsr(saved_);
  }

 private:
  // Flush to zero, the rounding direction, and denormals-are-zero.
  static constexpr unsigned kModeBits = 0xe040;

  bool altered() const { return (saved_ & kModeBits) != 0; }

  unsigned saved_ = _mm_getcsr();
};
#else
using Avx2 = Baseline;
struct StandardArithmetic {};
#endif

template <class Isa, class Format>
Function choose_op(ReduceOp op) {
  if constexpr (std::is_integral_v<typename Format::Wide>) {
    if (op == ReduceOp::kBitAnd) return Isa::template run<Format, ReduceOp::kBitAnd>;
    if (op == ReduceOp::kBitOr) return Isa::template run<Format, ReduceOp::kBitOr>;
    if (op == ReduceOp::kBitXor) return Isa::template run<Format, ReduceOp::kBitXor>;
  }
  if (op == ReduceOp::kSum) return Isa::template run<Format, ReduceOp::kSum>;
  if (op == ReduceOp::kAvg) return Isa::template run<Format, ReduceOp::kAvg>;
  if (op == ReduceOp::kProduct) return Isa::template run<Format, ReduceOp::kProduct>;
  if (op == ReduceOp::kMin) return Isa::template run<Format, ReduceOp::kMin>;
  return Isa::template run<Format, ReduceOp::kMax>;
}

template <class Isa>
Function choose_bool_op(ReduceOp op) {
  if (op == ReduceOp::kBitXor) return Isa::template run<Bool, ReduceOp::kBitXor>;
  const bool any = op == ReduceOp::kSum || op == ReduceOp::kMax || op == ReduceOp::kBitOr;
  if (any) return Isa::template run<Bool, ReduceOp::kBitOr>;
  return Isa::template run<Bool, ReduceOp::kBitAnd>;
}

template <class Isa>
Function choose(DType dtype, ReduceOp op) {
  switch (dtype) {
    case DType::kBool:
      return choose_bool_op<Isa>(op);
    case DType::kUInt8:
      return choose_op<Isa, Plain<uint8_t>>(op);
    case DType::kInt8:
      return choose_op<Isa, Plain<int8_t>>(op);
    case DType::kInt32:
      return choose_op<Isa, Plain<int32_t>>(op);
    case DType::kInt64:
      return choose_op<Isa, Plain<int64_t>>(op);
    case DType::kFloat16:
      return choose_op<Isa, Float16Format>(op);
    case DType::kBFloat16:
      return choose_op<Isa, Half<widen_bfloat16, narrow_bfloat16>>(op);
    case DType::kFloat32:
      return choose_op<Isa, Plain<float>>(op);
    case DType::kFloat64:
      return choose_op<Isa, Plain<double>>(op);
    case DType::kFloat8E4M3:
    case DType::kFloat8E5M2:
      break;
  }
  __builtin_unreachable();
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

void fold(DType dtype, ReduceOp op, absl::Span<const std::byte* const> terms, std::byte* out,
          int64_t bytes, InstructionSet instructions) {
  [[maybe_unused]] const StandardArithmetic arithmetic;
  const Function function =
      instructions == InstructionSet::kAvx2 ? choose<Avx2>(dtype, op) : choose<Baseline>(dtype, op);
  function(terms, out, bytes);
}

}  // namespace funcol::detail
