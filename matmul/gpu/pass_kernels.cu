#include "gpu/pass_bodies.h"
#include "nccl/kernel_access.h"

using namespace funcol::detail;

namespace {

template <class Pass>
__device__ void run(const Pass& pass, unsigned char* tile = nullptr) {
  nccl::Block block{{}, tile};
  gpu::pass_body(pass, gpu::Share<nccl::Block>{blockIdx.x, gridDim.x, block});
}

}  // namespace

extern "C" {

__global__ void funcol_find_largest(const FindLargest pass) { run(pass); }
__global__ void funcol_encode(const Encode pass) { run(pass); }
__global__ void funcol_decode(const Decode pass) { run(pass); }
__global__ void funcol_unscale(const Unscale pass) { run(pass); }
__global__ void funcol_add_bias(const AddBias pass) { run(pass); }
__global__ void funcol_fill_ones(const FillOnes pass) { run(pass); }

__global__ void funcol_encode_blocks(const EncodeBlocks pass) {
  __shared__ alignas(nccl::kWidestAccess) unsigned char tile[gpu::kEncodedTileBytes];
  run(pass, tile);
}
}
