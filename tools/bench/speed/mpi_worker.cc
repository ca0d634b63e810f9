// The comparison's worker for an MPI library. Usage, under its launcher: mpi_worker MAILBOX
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <iostream>
#include <stdexcept>

#include "worker.h"

namespace funcol::tools::speed {
namespace {

// The calls block, and their buffers are allocated ahead. An error ends the job, by MPI's default.
class MpiLibrary : public Library {
 public:
  explicit MpiLibrary(int ranks) : ranks_(ranks) {}

  void set_up(Collective collective, int64_t inputs, int64_t outputs) override {
    collective_ = collective;
    input_ = input_memory_.resize(inputs);
    output_ = output_memory_.resize(outputs);
    part_ = static_cast<int>(std::max(inputs, outputs) / ranks_);
  }

  void write_input(const std::function<void(std::span<float>)>& write) override { write(input_); }

  std::span<const float> call() override {
    float* const from = input_.data();
    float* const to = output_.data();
    switch (collective_) {
      case Collective::kAllReduce:
        MPI_Allreduce(from, to, part_ * ranks_, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        return output_;
      case Collective::kAllGather:
        MPI_Allgather(from, part_, MPI_FLOAT, to, part_, MPI_FLOAT, MPI_COMM_WORLD);
        return output_;
      case Collective::kReduceScatter:
        MPI_Reduce_scatter_block(from, to, part_, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        return output_;
      case Collective::kAllToAllSingle:
        MPI_Alltoall(from, part_, MPI_FLOAT, to, part_, MPI_FLOAT, MPI_COMM_WORLD);
        return output_;
      case Collective::kBroadcast:
        MPI_Bcast(from, part_ * ranks_, MPI_FLOAT, 0, MPI_COMM_WORLD);
        return input_;
      case Collective::kScatter:
        MPI_Scatter(from, part_, MPI_FLOAT, to, part_, MPI_FLOAT, 0, MPI_COMM_WORLD);
        return output_;
      default:
        throw std::runtime_error("the MPI worker lacks this collective");
    }
  }

 private:
  const int ranks_;
  Collective collective_ = {};
  AlignedFloats input_memory_;
  AlignedFloats output_memory_;
  std::span<float> input_;
  std::span<float> output_;
  int part_ = 0;
};

}  // namespace
}  // namespace funcol::tools::speed

int main(int count, char** arguments) {
  MPI_Init(&count, &arguments);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  try {
    funcol::tools::speed::MpiLibrary library(ranks);
    funcol::tools::speed::serve(library, rank, ranks, arguments[count - 1]);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
