// The arithmetic of a Conversion, for the host's kernels and the GPU's alike.
#pragma once

#include <type_traits>

#include "kernels/conversion.h"
#include "kernels/fold_rules.h"

namespace funcol::detail {

// How an element of a dtype whose C++ type is T lies in memory.
template <class T>
using StoredAs = typename FormatOf<T>::Stored;

template <class From, class To>
FUNCOL_ANY_DEVICE StoredAs<To> cast_element(StoredAs<From> value) {
  if constexpr (std::is_same_v<From, To>) {
    return value;
  } else {
    using Target = FormatOf<To>;
    return Target::narrow(static_cast<typename Target::Wide>(FormatOf<From>::widen(value)));
  }
}

// The factor is first rounded to the type in which T is computed.
template <class T>
FUNCOL_ANY_DEVICE StoredAs<T> scaled(StoredAs<T> value, double factor) {
  using Format = FormatOf<T>;
  if constexpr (kIsComplexElement<T>) {
    using Real = decltype(value.real);
    return {scaled<Real>(value.real, factor), scaled<Real>(value.imag, factor)};
  } else if constexpr (kIsRealElement<T>) {
    return Format::narrow(Format::widen(value) * static_cast<typename Format::Wide>(factor));
  } else {
    unchecked_dtype();
  }
}

// For any share but kScaled. `divide` divides by the conversion's divisor.
template <class T, class Divide>
  requires(!kIsComplexElement<T>)
FUNCOL_ANY_DEVICE StoredAs<T> share_of(StoredAs<T> value, const Conversion& conversion,
                                       const Divide& divide) {
  using Share = Conversion::Share;
  using Format = FormatOf<T>;
  using Wide = typename Format::Wide;
  if (conversion.share == Share::kWhole) return value;
  if (conversion.share == Share::kZero) return Format::narrow(0);
  if (conversion.share == Share::kOne) return Format::narrow(1);
  // The divisor may not fit a narrow integer.
  using Divided = decltype(Wide{} / conversion.divisor);
  const auto whole =
      static_cast<Divided>(Format::widen(value));  // NOLINT(bugprone-signed-char-misuse)
  Divided part = divide(whole);
  if constexpr (std::is_integral_v<Wide>) {
    if (conversion.share == Share::kQuotientAndRemainder)
      part += whole - part * static_cast<Divided>(conversion.divisor);
  }
  return Format::narrow(static_cast<Wide>(part));
}

template <class T, class Divide>
  requires kIsComplexElement<T>
FUNCOL_ANY_DEVICE T share_of(T value, const Conversion& conversion, const Divide& divide) {
  using Real = decltype(value.real);
  if (conversion.share == Conversion::Share::kOne) return {1, 0};
  return {share_of<Real>(value.real, conversion, divide),
          share_of<Real>(value.imag, conversion, divide)};
}

template <class T>
StoredAs<T> share_of(StoredAs<T> value, const Conversion& conversion) {
  return share_of<T>(value, conversion, [&]<class Divided>(Divided whole) {
    return whole / static_cast<Divided>(conversion.divisor);
  });
}

// Calls visit(From{}, To{}) with the C++ types of the conversion's two dtypes.
template <class Visit>
FUNCOL_ANY_DEVICE void visit_conversion(const Conversion& conversion, const Visit& visit) {
  // The shares of a bool are those of a byte.
  const DType from = conversion.from == DType::kBool ? DType::kUInt8 : conversion.from;
  visit_dtype(from, [&]<class From>(From) {
    if constexpr (is_integer(kDTypeOf<From>) || kIsComplexElement<From>) {
      return visit(From{}, From{});
    } else if constexpr (kIsRealElement<From>) {
      return visit_dtype(conversion.to, [&]<class To>(To) {
        if constexpr (kIsRealElement<To>) return visit(From{}, To{});
        unchecked_dtype();
      });
    }
    unchecked_dtype();
  });
}

}  // namespace funcol::detail
