#include "kernels/convert.h"

#include "kernels/conversion_rules.h"
#include "kernels/fold.h"
#include "kernels/standard_arithmetic.h"

namespace funcol::detail {
namespace {

struct ConvertRun {
  template <class From, class To>
  void apply() const {
    const auto* __restrict source = reinterpret_cast<const typename From::Stored*>(in);
    auto* __restrict target = reinterpret_cast<typename To::Stored*>(out);
    if (conversion.share == Conversion::Share::kWhole) {
      for (int64_t i = 0; i < count; ++i) target[i] = cast_element<From, To>(source[i]);
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      target[i] = share_of<To>(cast_element<From, To>(source[i]), conversion);
    }
  }

  Conversion conversion;
  const std::byte* in;
  std::byte* out;
  int64_t count;
};

// `flatten` inlines the loops, so that they are compiled for AVX2.
#if defined(__x86_64__)
[[gnu::target("avx2"), gnu::flatten]]
#endif
void convert_with_avx2(ConvertRun run) {
  with_conversion_rule(run.conversion, run);
}

}  // namespace

void convert(const Conversion& conversion, const std::byte* in, std::byte* out, int64_t count) {
  [[maybe_unused]] const StandardArithmetic arithmetic;
  if (best_instruction_set() == InstructionSet::kAvx2) {
    convert_with_avx2({conversion, in, out, count});
  } else {
    with_conversion_rule(conversion, ConvertRun{conversion, in, out, count});
  }
}

}  // namespace funcol::detail
