// Libraries are loaded once for a process, so ctest runs each of these in a process of its own.
#include <cstdlib>
#include <string>
#include <vector>

#include "funcol/funcol.h"
#include "support/catch.h"
#include "support/checks.h"

namespace funcol::test {
namespace {

// Asking for NCCL names what is missing, and the host still works.
void expect_only_the_host_works(const std::vector<std::string>& parts) {
  constexpr absl::StatusCode kMissing = absl::StatusCode::kFailedPrecondition;
  expect_error(init({.rank = 0, .size = 1, .backend = "nccl"}), kMissing, parts);
  expect_error(init({.rank = 0, .size = 1, .device = Device::cuda(0)}), kMissing, parts);
  const ProcessGroup world = ok(init({.rank = 0, .size = 1, .backend = "auto"}));
  const Tensor x = ok(Tensor::from_values<float>({3}, {1}));
  REQUIRE(ok(ok(all_reduce(x, ReduceOp::kSum, world)).to_vector<float>()) == std::vector{3.0F});
}

}  // namespace

TEST_CASE("a missing driver is named", "[.no-driver]") {
  setenv("FUNCOL_CUDA_LIBRARY", "/nonexistent/libcuda.so.1", /*replace=*/1);
  expect_only_the_host_works({"no NVIDIA driver", "/nonexistent/libcuda.so.1"});
  expect_error(Tensor::empty({1}, DType::kFloat32, {.device = Device::cuda(0)}),
               absl::StatusCode::kFailedPrecondition, {"no NVIDIA driver"});
}

TEST_CASE("a missing GPU is named", "[.no-gpu]") {
  setenv("FUNCOL_SIM_DEVICES", "0", /*replace=*/1);
  expect_only_the_host_works({"no GPU"});
}

TEST_CASE("a missing NCCL is named", "[.no-nccl]") {
  setenv("FUNCOL_NCCL_LIBRARY", "/nonexistent/libnccl.so.2", /*replace=*/1);
  expect_only_the_host_works({"NCCL was not found", "/nonexistent/libnccl.so.2"});
}

}  // namespace funcol::test
