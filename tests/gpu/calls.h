// One example of each way that a call reaches NCCL, with what it must give.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gpu.h"

namespace funcol::test {

struct Call {
  std::string name;
  // The first NCCL that has it as a single call, or 0 if funcol always builds it from parts.
  int native_since;
  Future<Tensor> (*start)(const Operand& x, const ProcessGroup& group, Stream stream);
  // Empty on a rank that gets a meta tensor.
  std::optional<Array> (*expected)(const std::vector<Array>& inputs, int rank);
};

// Their root is the group's last rank.
const std::vector<Call>& every_call();

// An input for each rank that suits every call.
std::vector<Array> inputs_for(const ProcessGroup& group, int seed);

// Makes the call on `gpu.producer`, and checks its result on `gpu.consumer`.
void expect_right(const Call& call, const ProcessGroup& group, const Gpu& gpu);

// After this, an all_reduce of inputs_for(group) is launched without waiting for other ranks.
void warm_up(const ProcessGroup& group, const Gpu& gpu);

Future<Tensor> sum_of(const Operand& x, const ProcessGroup& group, Stream stream);

}  // namespace funcol::test
