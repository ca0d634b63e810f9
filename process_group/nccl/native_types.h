// NCCL's names for the dtypes and ops that it can reduce.
#pragma once

#include <nccl.h>

#include <optional>
#include <utility>

#include "funcol/process_group/enums.h"

namespace funcol::detail::nccl {

// NCCL has no bool, no 16-bit integers and no complex product, so funcol's fold kernel reduces
// them.
inline constexpr std::pair<DTypeInfo, ncclDataType_t> kNativeTypes[] = {
    {{DTypeKind::kUnsigned, 1}, ncclUint8},  {{DTypeKind::kSigned, 1}, ncclInt8},
    {{DTypeKind::kUnsigned, 4}, ncclUint32}, {{DTypeKind::kSigned, 4}, ncclInt32},
    {{DTypeKind::kUnsigned, 8}, ncclUint64}, {{DTypeKind::kSigned, 8}, ncclInt64},
    {{DTypeKind::kFloat, 2}, ncclFloat16},   {{DTypeKind::kBFloat, 2}, ncclBfloat16},
    {{DTypeKind::kFloat, 4}, ncclFloat32},   {{DTypeKind::kFloat, 8}, ncclFloat64},
};

inline std::optional<ncclDataType_t> native_type(DType dtype) {
  const DTypeInfo wanted = info_of(dtype);
  for (const auto& [info, type] : kNativeTypes) {
    if (info == wanted) return type;
  }
  return std::nullopt;
}

inline std::optional<ncclRedOp_t> native_op(ReduceOp op) {
  if (op == ReduceOp::kSum) return ncclSum;
  if (op == ReduceOp::kAvg) return ncclAvg;
  if (op == ReduceOp::kProduct) return ncclProd;
  if (op == ReduceOp::kMin) return ncclMin;
  if (op == ReduceOp::kMax) return ncclMax;
  return std::nullopt;
}

}  // namespace funcol::detail::nccl
