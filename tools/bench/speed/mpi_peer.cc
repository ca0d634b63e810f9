#include "mpi_peer.h"

#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

namespace funcol::tools::speed {
namespace {

// MPI's default is to end the job on any error.
class MpiPeer final : public Peer {
 public:
  MpiPeer() {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_rank(world_, &rank_);
    MPI_Comm_size(world_, &size_);
  }
  ~MpiPeer() override { MPI_Finalize(); }

  const float* run(Collective collective, float* input, float* output, int share) override {
    switch (collective) {
      case Collective::kAllReduce:
        MPI_Allreduce(input, output, share * size_, MPI_FLOAT, MPI_SUM, world_);
        break;
      case Collective::kAllGather:
        MPI_Allgather(input, share, MPI_FLOAT, output, share, MPI_FLOAT, world_);
        break;
      case Collective::kReduceScatter:
        MPI_Reduce_scatter_block(input, output, share, MPI_FLOAT, MPI_SUM, world_);
        break;
      case Collective::kAllToAllSingle:
        MPI_Alltoall(input, share, MPI_FLOAT, output, share, MPI_FLOAT, world_);
        break;
      case Collective::kBroadcast:
        if (rank_ == 0) output = input;
        MPI_Bcast(output, share * size_, MPI_FLOAT, 0, world_);
        break;
      case Collective::kScatter:
        MPI_Scatter(input, share, MPI_FLOAT, output, share, MPI_FLOAT, 0, world_);
        break;
      default:
        MPI_Abort(world_, 1);
    }
    return output;
  }

 private:
  MPI_Comm world_ = MPI_COMM_WORLD;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace
}  // namespace funcol::tools::speed

funcol::tools::speed::Peer* make_peer() { return new funcol::tools::speed::MpiPeer; }
