// The arithmetic of a Conversion, for the host's kernels and the GPU's alike.
#pragma once

#include <type_traits>

#include "kernels/conversion.h"
#include "kernels/fold_rules.h"

namespace funcol::detail {

template <class From, class To>
FUNCOL_ANY_DEVICE typename To::Stored cast_element(typename From::Stored value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else {
    return To::narrow(static_cast<typename To::Wide>(From::widen(value)));
  }
}

template <class Format>
FUNCOL_ANY_DEVICE typename Format::Stored share_of(typename Format::Stored value,
                                                   const Conversion& conversion) {
  using Share = Conversion::Share;
  using Wide = typename Format::Wide;
  if (conversion.share == Share::kWhole) return value;
  if (conversion.share == Share::kZero) return Format::narrow(0);
  if (conversion.share == Share::kOne) return Format::narrow(1);
  // The divisor may not fit a narrow integer.
  using Divided = decltype(Wide{} / conversion.divisor);
  const auto whole =
      static_cast<Divided>(Format::widen(value));  // NOLINT(bugprone-signed-char-misuse)
  const auto divisor = static_cast<Divided>(conversion.divisor);
  Divided part = whole / divisor;
  if constexpr (std::is_integral_v<Wide>) {
    if (conversion.share == Share::kQuotientAndRemainder) part += whole % divisor;
  }
  return Format::narrow(static_cast<Wide>(part));
}

template <class From, class Action>
FUNCOL_ANY_DEVICE void with_float_target(DType to, const Action& action) {
  if (to == DType::kFloat16) return action.template apply<From, Float16Format>();
  if (to == DType::kBFloat16) return action.template apply<From, BFloat16Format>();
  if (to == DType::kFloat32) return action.template apply<From, Plain<float>>();
  action.template apply<From, Plain<double>>();
}

// Calls action.apply<From, To>() with the two dtypes' formats.
template <class Action>
FUNCOL_ANY_DEVICE void with_conversion_rule(const Conversion& conversion, const Action& action) {
  switch (conversion.from) {
    case DType::kBool:
    case DType::kUInt8:
      return action.template apply<Plain<uint8_t>, Plain<uint8_t>>();
    case DType::kInt8:
      return action.template apply<Plain<int8_t>, Plain<int8_t>>();
    case DType::kInt32:
      return action.template apply<Plain<int32_t>, Plain<int32_t>>();
    case DType::kInt64:
      return action.template apply<Plain<int64_t>, Plain<int64_t>>();
    case DType::kFloat16:
      return with_float_target<Float16Format>(conversion.to, action);
    case DType::kBFloat16:
      return with_float_target<BFloat16Format>(conversion.to, action);
    case DType::kFloat32:
      return with_float_target<Plain<float>>(conversion.to, action);
    case DType::kFloat64:
      return with_float_target<Plain<double>>(conversion.to, action);
    case DType::kFloat8E4M3:
    case DType::kFloat8E5M2:
      break;
  }
}

}  // namespace funcol::detail
