// Ways to make a generated program smaller. The outcome may be invalid, or no different.
#pragma once

#include <cstdint>

#include "workload/program/plan.h"

namespace funcol::tools {

// Where a call cuts a tensor into equal parts: what happens to the other ranks' parts when a rank
// is dropped.
enum class Shares { kStay, kGrow };

// Inputs that were the step's results become tensors of the same shape.
Program without_step(const Plan& plan, int step);

// Leaves out the ranks at one coordinate of a mesh dim, or the whole dim if its size is 1.
Program without_coordinate(const Plan& plan, int mesh_dim, int coordinate, Shares shares);

// Leaves one tensor out of a coalesced call, or one send out of a rank's sends.
Program without_input(const Plan& plan, int step, int rank, int input);

// Scales one dim of a step's inputs, but not to zero.
Program with_shorter_dim(const Plan& plan, int step, int dim, int64_t numerator,
                         int64_t denominator);

}  // namespace funcol::tools
