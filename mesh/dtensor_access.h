#pragma once

#include <absl/status/statusor.h>

#include <utility>

#include "funcol/mesh/dtensor.h"

namespace funcol::detail {

struct DTensorAccess {
  // `local` has the shape of this rank's shard.
  static DTensor make(Tensor local, const DeviceMesh& mesh, const Layout& layout) {
    return {std::move(local), mesh, layout};
  }
  // Finishes with `local`, whose shape is known unless it has failed. Even then the future has its
  // layout, so that a call on the future takes its places in the groups' orders.
  static Future<DTensor> when_filled(const Future<Tensor>& local, const DeviceMesh& mesh,
                                     const Layout& layout, DType dtype);

  // The DTensor's local tensor may have no storage yet.
  static const absl::StatusOr<DTensor>& described(const DTensorOperand& operand) {
    return operand.tensor_;
  }
  // For an operand that is no error.
  static Operand local(const DTensorOperand& operand) {
    return operand.source_ ? Operand(*operand.source_) : Operand(operand.tensor_->to_local());
  }
};

}  // namespace funcol::detail
