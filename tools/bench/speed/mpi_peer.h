// The seam to an MPI library, which is loaded at run time so that one program serves any MPI.
#pragma once

#include "workload/collective.h"

namespace funcol::tools::speed {

class Peer {
 public:
  virtual ~Peer() = default;

  // `share` is the number of floats in one rank's share of the larger buffer. The root is rank 0.
  // Takes the collectives of kTimedCollectives. Gives the result, which is `output` or `input`.
  virtual const float* run(Collective collective, float* input, float* output, int share) = 0;
};

}  // namespace funcol::tools::speed

extern "C" funcol::tools::speed::Peer* make_peer();
