// The tests tagged [any-device] also run on CUDA, as three processes under a launcher.
#pragma once

#include <ATen/ops/arange.h>
#include <absl/functional/function_ref.h>

#include <cstdlib>

#include "funcol/torch/conversion.h"
// c10 has a CHECK of its own.
#undef CHECK
#include "support/array.h"
#include "support/catch.h"
#include "support/ranks.h"

namespace funcol::test {

// Null unless this process is one rank on a GPU.
inline const ProcessGroup* gpu_world() {
  if (std::getenv("RANK") == nullptr) return nullptr;
  static const ProcessGroup world = ok(init({.timeout = absl::Seconds(30), .backend = "nccl"}));
  return &world;
}

inline c10::Device torch_device() {
  if (gpu_world() == nullptr) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(gpu_world()->device().index())};
}

inline void on_ranks_of_any_device(int size, RankBody body) {
  if (gpu_world() == nullptr) return on_ranks(size, body);
  REQUIRE(gpu_world()->size() == size);
  REQUIRE_NOTHROW(body(*gpu_world()));
}

// Whole numbers from `first` on, as float64, so that sums are exact.
inline at::Tensor counting(at::IntArrayRef shape, int first = 0) {
  const auto options = at::device(torch_device()).dtype(at::kDouble);
  return at::arange(c10::multiply_integers(shape), options).add(first).reshape(shape).clone();
}

inline absl::Status thrown_by(absl::FunctionRef<void()> body) {
  try {
    body();
  } catch (const libtorch::Error& error) {
    return error.status();
  }
  return absl::OkStatus();
}

}  // namespace funcol::test
