// Reductions as NCCL's ordinary kernels compute them, which differs from funcol's own fold.
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "communicator.h"

namespace funcol::simulator {
namespace {

template <class T>
struct Native {
  using Stored = T;
  static T widen(T value) { return value; }
  static T narrow(T value) { return value; }
};

template <auto kWiden, auto kNarrow>
struct Half {
  using Stored = uint16_t;
  static float widen(uint16_t value) { return kWiden(value); }
  static uint16_t narrow(float value) { return kNarrow(value); }
};

template <class T>
T combine(ncclRedOp_t op, T left, T right) {
  if constexpr (std::is_floating_point_v<T>) {
    if (op == ncclMin) return std::isnan(left) || right < left ? right : left;
    if (op == ncclMax) return std::isnan(left) || right > left ? right : left;
    return op == ncclProd ? left * right : left + right;
  } else {
    if (op == ncclMin) return std::min(left, right);
    if (op == ncclMax) return std::max(left, right);
    const auto bits = [](T value) { return uint64_t{static_cast<std::make_unsigned_t<T>>(value)}; };
    return static_cast<T>(op == ncclProd ? bits(left) * bits(right) : bits(left) + bits(right));
  }
}

template <class Format>
Bytes reduce_as(const std::vector<const Bytes*>& terms, ncclRedOp_t op) {
  using Stored = typename Format::Stored;
  using Wide = decltype(Format::widen({}));
  constexpr bool kIsFloat = std::is_floating_point_v<Wide>;
  const auto rounded = [](Wide value) { return Format::widen(Format::narrow(value)); };
  const int ranks = static_cast<int>(terms.size());
  const Wide scale = rounded(static_cast<Wide>(1.0 / ranks));
  const auto load = [&](int term, size_t offset) -> Wide {
    Stored stored;
    std::memcpy(&stored, terms[term]->data() + offset, sizeof(stored));
    if (kIsFloat && op == ncclAvg) return rounded(Format::widen(stored) * scale);
    return Format::widen(stored);
  };
  Bytes result(terms.front()->size());
  for (size_t offset = 0; offset < result.size(); offset += sizeof(Stored)) {
    Wide value = load(0, offset);
    for (int term = 1; term < ranks; ++term) {
      value = rounded(combine(op, value, load(term, offset)));
    }
    if (!kIsFloat && op == ncclAvg) value = static_cast<Wide>(value / ranks);
    const Stored stored = Format::narrow(value);
    std::memcpy(result.data() + offset, &stored, sizeof(stored));
  }
  return result;
}

}  // namespace

size_t element_bytes(ncclDataType_t dtype) {
  if (dtype == ncclInt64 || dtype == ncclUint64 || dtype == ncclFloat64) return 8;
  if (dtype == ncclInt32 || dtype == ncclUint32 || dtype == ncclFloat32) return 4;
  return dtype == ncclFloat16 || dtype == ncclBfloat16 ? 2 : 1;
}

Bytes reduce(const std::vector<const Bytes*>& terms, ncclDataType_t dtype, ncclRedOp_t op) {
  if (terms.size() == 1) return *terms.front();
  switch (dtype) {
    case ncclInt8:
      return reduce_as<Native<int8_t>>(terms, op);
    case ncclUint8:
      return reduce_as<Native<uint8_t>>(terms, op);
    case ncclInt32:
      return reduce_as<Native<int32_t>>(terms, op);
    case ncclUint32:
      return reduce_as<Native<uint32_t>>(terms, op);
    case ncclInt64:
      return reduce_as<Native<int64_t>>(terms, op);
    case ncclUint64:
      return reduce_as<Native<uint64_t>>(terms, op);
    case ncclFloat16:
      return reduce_as<Half<detail::widen_float16, detail::narrow_float16>>(terms, op);
    case ncclBfloat16:
      return reduce_as<Half<detail::widen_bfloat16, detail::narrow_bfloat16>>(terms, op);
    case ncclFloat32:
      return reduce_as<Native<float>>(terms, op);
    case ncclFloat64:
      return reduce_as<Native<double>>(terms, op);
    default:
      refuse(Rule::kArithmetic, "reducing 8-bit floats is not simulated");
  }
}

}  // namespace funcol::simulator
