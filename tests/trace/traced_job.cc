// One of four ranks, in a 2x2 mesh or a pipeline, whose job goes wrong in the way named.
// Usage: traced_job healthy|mismatch|killed|stalled|late|two-late|pauses|cycle|posted|pipeline
#include <absl/time/clock.h>

#include <csignal>
#include <iostream>
#include <string_view>

#include "funcol/funcol.h"
#include "funcol/process_group/flight_recorder.h"

namespace funcol {
namespace {

constexpr int kSteps = 30;

absl::Status step(const DeviceMesh& mesh, int rank, std::string_view fault) {
  const bool at_fault = rank == 3;
  if (at_fault && fault == "killed") raise(SIGKILL);
  if (at_fault && fault == "stalled") absl::SleepFor(absl::Seconds(3));
  if (at_fault && fault.ends_with("late")) absl::SleepFor(absl::Milliseconds(30));
  if (rank == 2 && fault == "two-late") absl::SleepFor(absl::Milliseconds(20));
  if (at_fault && fault == "pauses") absl::SleepFor(absl::Milliseconds(300));
  const int64_t length = at_fault && fault == "mismatch" ? 200 : 100;
  const Tensor x = Tensor::zeros({length}, DType::kFloat32).value();
  AllReduceOptions options;
  if (fault == "stalled" || fault == "cycle" || fault == "posted")
    options.timeout = absl::Seconds(1.5);

  // Rank 3 stalls after it has posted a receive for which rank 0 sends nothing.
  if (at_fault && fault == "posted") {
    const Future<Tensor> early = recv({1}, DType::kFloat32, 0, {mesh, {"dp", "tp"}});
    absl::SleepFor(absl::Seconds(3));
    return early.wait().status();
  }
  if (fault == "cycle" && (rank == 0 || rank == 3)) {
    return all_reduce(x, ReduceOp::kSum, {mesh, "dp"}, options).wait().status();
  }
  const auto sum = all_reduce(x, ReduceOp::kSum, {mesh, "tp"}, options).wait();
  if (!sum.ok()) return sum.status();
  return all_reduce(*sum, ReduceOp::kAvg, {mesh, "dp"}, options).wait().status();
}

// Stage 1 is the slow one.
absl::Status pipeline_step(const ProcessGroup& world) {
  const int rank = world.rank();
  if (rank > 0) {
    const auto input = recv({100}, DType::kFloat32, rank - 1, world).wait();
    if (!input.ok()) return input.status();
  }
  absl::SleepFor(absl::Milliseconds(rank == 1 ? 30 : 5));
  if (rank + 1 == world.size()) return absl::OkStatus();
  return send(Tensor::zeros({100}, DType::kFloat32).value(), rank + 1, world).wait();
}

bool strikes_at(std::string_view fault, int step) {
  return fault.ends_with("late") || step == kSteps || (fault == "pauses" && step % 10 == 0);
}

absl::Status train(const ProcessGroup& world, std::string_view fault) {
  const DeviceMesh mesh = DeviceMesh::create(world, {{"dp", 2}, {"tp", 2}}).value();
  absl::Status status;
  for (int number = 1; number <= kSteps && status.ok(); ++number) {
    status = fault == "pipeline" ? pipeline_step(world)
                                 : step(mesh, world.rank(), strikes_at(fault, number) ? fault : "");
  }
  if (!status.ok()) return status;
  status = barrier(world).wait();
  if (!status.ok()) return status;
  return write_flight_record(world).status();
}

}  // namespace
}  // namespace funcol

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const absl::StatusOr<funcol::ProcessGroup> world = funcol::init({.timeout = absl::Seconds(60)});
  const absl::Status status = world.ok() ? funcol::train(*world, argv[1]) : world.status();
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
