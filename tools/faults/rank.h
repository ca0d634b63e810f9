#pragma once

#include <string_view>

#include "faults/board.h"
#include "faults/trial.h"

namespace funcol::tools::faults {

// The whole life of one of a trial's processes, which is that rank, or else all the ranks as
// threads. A process finds the store through MASTER_ADDR and MASTER_PORT.
void play_process(const Trial& trial, int process, std::string_view backend, Board& board);

}  // namespace funcol::tools::faults
