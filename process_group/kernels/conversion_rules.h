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

// Calls action.apply<From, To>() with the formats of the conversion's two dtypes.
template <class Action>
FUNCOL_ANY_DEVICE void with_conversion_rule(const Conversion& conversion, const Action& action) {
  // The shares of a bool are those of a byte.
  const DType from = conversion.from == DType::kBool ? DType::kUInt8 : conversion.from;
  visit_dtype(from, [&]<class From>(From) {
    if constexpr (is_integer(kDTypeOf<From>)) {
      return action.template apply<FormatOf<From>, FormatOf<From>>();
    } else if constexpr (kIsRealElement<From>) {
      return visit_dtype(conversion.to, [&]<class To>(To) {
        if constexpr (kIsRealElement<To>) {
          return action.template apply<FormatOf<From>, FormatOf<To>>();
        }
        unchecked_dtype();
      });
    }
    unchecked_dtype();
  });
}

}  // namespace funcol::detail
