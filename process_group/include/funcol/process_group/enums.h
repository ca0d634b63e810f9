// DType and ReduceOp alone, so that device code can include them.
#pragma once

#include <cstdint>

namespace funcol {

// The numbers of both are fixed, so they may be stored.
enum class DType : uint8_t {
  kBool = 0,
  kUInt8 = 1,
  kInt8 = 2,
  kInt32 = 3,
  kInt64 = 4,
  kFloat16 = 5,
  kBFloat16 = 6,
  kFloat32 = 7,
  kFloat64 = 8,
  kFloat8E4M3 = 9,
  kFloat8E5M2 = 10,
};

// check_reduction says which dtypes have which.
enum class ReduceOp : uint8_t {
  kSum = 0,
  kAvg = 1,
  kProduct = 2,
  kMin = 3,
  kMax = 4,
  kBitAnd = 5,
  kBitOr = 6,
  kBitXor = 7,
};

}  // namespace funcol
