// The seam to an MPI library, which is loaded at run time so that one program serves any MPI.
#pragma once

#include "workload/collective.h"

// Runs one of kTimedCollectives, with rank 0 as the root. `count` is as in SweepPoint. A broadcast
// uses only `output`. Any error ends the job, as is MPI's default.
extern "C" void run_mpi(funcol::tools::Collective collective, const float* input, float* output,
                        int count);
