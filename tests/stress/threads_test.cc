#include <algorithm>
#include <vector>

#include "base/status.h"
#include "funcol/process_group/thread_ranks.h"
#include "stress/generator.h"
#include "support/catch.h"
#include "support/temporary_directory.h"
#include "workload/layouts/layout_runner.h"
#include "workload/program/runner.h"

namespace funcol::test {
namespace {

using namespace tools;

// Reaches the large-message algorithms, and is still quick under a sanitizer.
constexpr int64_t kStepBytes = 4 << 20;

absl::Status run_program_on(const ProcessGroup& world, const Plan& plan) {
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, create_mesh(world, plan.program().mesh));
  return run_program(mesh, world.rank(), plan);
}

TEST_CASE("random programs pass with ranks as threads") {
  const int ranks = GENERATE(1, 2, 3, 4);
  const GeneratorOptions options = {.ranks = ranks, .seed = 11, .max_step_bytes = kStepBytes};
  const auto body = [&](const ProcessGroup& world) -> absl::Status {
    for (int index = 0; index < 40; ++index) {
      const absl::Status status = run_program_on(world, generate(options, index));
      if (!status.ok()) return detail::with_context(status, detail::text("program ", index));
    }
    return absl::OkStatus();
  };
  INFO(ranks << " ranks");
  REQUIRE_OK(run_ranks_as_threads(ranks, body, {.timeout = absl::Minutes(2)}));
}

absl::Status run_layouts_on(const ProcessGroup& world, const LayoutProgram& program,
                            const TemporaryDirectory& folder) {
  FUNCOL_ASSIGN_OR_RETURN(const DeviceMesh mesh, create_mesh(world, program.mesh));
  return run_layout_program(mesh, world.rank(), program, folder.path());
}

TEST_CASE("random layout programs pass with ranks as threads") {
  const MeshSpec mesh = *parse_mesh(GENERATE("a=3", "a=2,b=2", "a=2,b=1,c=3"));
  const GeneratorOptions options = {mesh.size(), mesh, /*seed=*/11, kStepBytes};
  const TemporaryDirectory folder;
  const auto body = [&](const ProcessGroup& world) -> absl::Status {
    for (int index = 0; index < 40; ++index) {
      const absl::Status status = run_layouts_on(world, generate_layouts(options, index), folder);
      if (!status.ok()) return detail::with_context(status, detail::text("program ", index));
    }
    return absl::OkStatus();
  };
  INFO(mesh.size() << " ranks");
  REQUIRE_OK(run_ranks_as_threads(mesh.size(), body, {.timeout = absl::Minutes(2)}));
}

TEST_CASE("a damaged input is always noticed") {
  const int ranks = GENERATE(1, 3);
  const TemporaryDirectory folder;
  for (uint64_t seed = 0; seed < 15; ++seed) {
    const GeneratorOptions options = {
        .ranks = ranks, .seed = seed, .max_step_bytes = kStepBytes / 16};
    const Plan plan = generate_corrupted(options);
    const LayoutProgram layouts = generate_corrupted_layouts(options);
    std::vector<absl::Status> outcomes(ranks);
    std::vector<absl::Status> layout_outcomes(ranks);
    REQUIRE_OK(run_ranks_as_threads(ranks, [&](const ProcessGroup& world) {
      outcomes[world.rank()] = run_program_on(world, plan);
      layout_outcomes[world.rank()] = run_layouts_on(world, layouts, folder);
      return world.barrier().wait();
    }));
    INFO(ranks << " ranks, seed " << seed);
    CHECK(std::ranges::any_of(outcomes, absl::IsDataLoss));
    CHECK(std::ranges::any_of(layout_outcomes, absl::IsDataLoss));
  }
}

}  // namespace
}  // namespace funcol::test
