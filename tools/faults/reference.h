// What a trial's calls take and should give, worked out serially.
#pragma once

#include <cstdint>
#include <vector>

#include "faults/trial.h"

namespace funcol::tools::faults {

// Row-major whole numbers that every dtype of a trial holds exactly.
using Values = std::vector<int32_t>;

// Of an uneven call's piece, between two ranks of the group.
int64_t rows_between(const Call& call, int from, int to);

// For a call that is not chained. They differ by rank, position and call.
Values input_of(const Trial& trial, const Call& call, int rank);

// Empty where the rank gets no data.
Values result_of(const Trial& trial, const Step& step, int index, int rank);

}  // namespace funcol::tools::faults
