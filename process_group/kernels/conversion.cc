#include "kernels/conversion.h"

#include "base/standard_arithmetic.h"
#include "kernels/conversion_rules.h"
#include "kernels/fold.h"

namespace funcol::detail {
namespace {

void convert_run(Conversion conversion, const std::byte* in, std::byte* out, int64_t count) {
  visit_conversion(conversion, [=]<class From, class To>(From, To) {
    const auto* __restrict source = reinterpret_cast<const StoredAs<From>*>(in);
    auto* __restrict target = reinterpret_cast<StoredAs<To>*>(out);
    if (conversion.share == Conversion::Share::kWhole) {
      for (int64_t i = 0; i < count; ++i) target[i] = cast_element<From, To>(source[i]);
      return;
    }
    // In a loop of its own, so that it vectorises.
    if (conversion.share == Conversion::Share::kScaled) {
      for (int64_t i = 0; i < count; ++i) {
        target[i] = scaled<To>(cast_element<From, To>(source[i]), conversion.factor);
      }
      return;
    }
    for (int64_t i = 0; i < count; ++i) {
      target[i] = share_of<To>(cast_element<From, To>(source[i]), conversion);
    }
  });
}

FUNCOL_AVX2 void convert_run_avx2(Conversion conversion, const std::byte* in, std::byte* out,
                                  int64_t count) {
  convert_run(conversion, in, out, count);
}

}  // namespace

void convert(const Conversion& conversion, const std::byte* in, std::byte* out, int64_t count) {
  const StandardArithmetic arithmetic;
  const bool avx2 = best_instruction_set() == InstructionSet::kAvx2;
  (avx2 ? convert_run_avx2 : convert_run)(conversion, in, out, count);
}

}  // namespace funcol::detail
