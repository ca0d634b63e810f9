#include "mpi_peer.h"

#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

using funcol::tools::Collective;

void run_mpi(Collective collective, const float* input, float* output, int count) {
  switch (collective) {
    case Collective::kAllReduce:
      MPI_Allreduce(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      break;
    case Collective::kAllGather:
      MPI_Allgather(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
      break;
    case Collective::kReduceScatter:
      MPI_Reduce_scatter_block(input, output, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      break;
    case Collective::kAllToAllSingle:
      MPI_Alltoall(input, count, MPI_FLOAT, output, count, MPI_FLOAT, MPI_COMM_WORLD);
      break;
    case Collective::kBroadcast:
      MPI_Bcast(output, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      break;
    case Collective::kScatter:
      MPI_Scatter(input, count, MPI_FLOAT, output, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
      break;
    default:
      MPI_Abort(MPI_COMM_WORLD, 1);
  }
}
