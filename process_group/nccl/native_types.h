// NCCL's names for the dtypes and ops that it can reduce.
#pragma once

#include <nccl.h>

#include <optional>

#include "funcol/process_group/dtype.h"
#include "funcol/process_group/reduce_op.h"

namespace funcol::detail::nccl {

inline std::optional<ncclDataType_t> native_type(DType dtype) {
  switch (dtype) {
    case DType::kUInt8:
      return ncclUint8;
    case DType::kInt8:
      return ncclInt8;
    case DType::kInt32:
      return ncclInt32;
    case DType::kInt64:
      return ncclInt64;
    case DType::kFloat16:
      return ncclFloat16;
    case DType::kBFloat16:
      return ncclBfloat16;
    case DType::kFloat32:
      return ncclFloat32;
    case DType::kFloat64:
      return ncclFloat64;
    default:
      return std::nullopt;
  }
}

inline std::optional<ncclRedOp_t> native_op(ReduceOp op) {
  switch (op) {
    case ReduceOp::kSum:
      return ncclSum;
    case ReduceOp::kAvg:
      return ncclAvg;
    case ReduceOp::kProduct:
      return ncclProd;
    case ReduceOp::kMin:
      return ncclMin;
    case ReduceOp::kMax:
      return ncclMax;
    default:
      return std::nullopt;
  }
}

}  // namespace funcol::detail::nccl
