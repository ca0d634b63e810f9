#include "stress/generator.h"
#include "funcol/mesh/layout.h"

#include <set>

#include "stress/coverage.h"
#include "stress/layout_generator.h"
#include "stress/shapes.h"
#include "support/catch.h"
#include "workload/layouts/layout_json.h"
#include "workload/values_json.h"

namespace funcol::test {
namespace {

using namespace tools;

TEST_CASE("a program depends on the seed and its number alone") {
  const auto program = [](uint64_t seed, int index) {
    return generate({.ranks = 6, .seed = seed}, index).program();
  };
  const Program first = program(5, 9);
  CHECK(program(6, 9) != first);
  CHECK(program(5, 10) != first);
  CHECK(program(5, 9) == first);
}

TEST_CASE("a run of moderate length covers every row of the table") {
  Coverage coverage;
  CHECK(contains(coverage.json().text(), R"("late rank":0)"));
  for (int index = 0; index < 500; ++index) coverage.add(generate({.ranks = 4, .seed = 1}, index));
  for (int index = 0; index < 300; ++index) {
    coverage.add(generate_layouts({.ranks = 4, .seed = 1}, index));
  }
  INFO(coverage.table());
  CHECK(!contains(coverage.json().text(), ":0"));
}

TEST_CASE("programs for GPUs have none of the host's ways of matching messages") {
  Coverage coverage;
  for (int index = 0; index < 200; ++index) {
    coverage.add(generate({.ranks = 4, .seed = 1, .on_gpus = true}, index));
  }
  const Field counts = Field::parse(coverage.json().text());
  CHECK(counts["buffer_calls"]["exchange"].integer() > 0);
  for (const char* row : {"tag", "any rank", "shorter", "one at a time", "timeout from wait"}) {
    CHECK(counts["messages"][row].integer() == 0);
  }
}

TEST_CASE("a drawn layout program is valid unless too large, and reads back the same") {
  const MeshSpec mesh = *parse_mesh(GENERATE("a=3", "a=2,b=1,c=3", "a=2,b=2,c=2,d=2"));
  Random random(1);
  for (int draw = 0; draw < 200; ++draw) {
    const LayoutProgram program = draw_layout_program(random, mesh);
    const std::string line = program_line(program, "id");
    const absl::Status status = stages_of(program).status();
    INFO(line << '\n' << status);
    if (contains(message_of(status), "more than the limit")) continue;
    REQUIRE_OK(status);
    const Field fields = Field::parse(line);
    CHECK(read_layout_program(fields, read_mesh(fields["mesh"])) == program);
  }
}

TEST_CASE("the library accepts every layout that is drawn") {
  const MeshSpec mesh = *parse_mesh(GENERATE("a=2,b=2", "a=2,b=3,c=2"));
  Random random(2);
  for (int draw = 0; draw < 1500; ++draw) {
    const LayoutProgram program = draw_layout_program(random, mesh);
    for (const Stage& stage : stages_of(program).value_or(std::vector<Stage>())) {
      std::vector<MeshDim> dims;
      dims.reserve(stage.mesh.shape.size());
      for (size_t dim = 0; dim < stage.mesh.shape.size(); ++dim) {
        dims.push_back({stage.mesh.names[dim], stage.mesh.shape[dim]});
      }
      REQUIRE_OK(funcol::Layout::create(dims, stage.placements, program.shape).status());
    }
  }
}

TEST_CASE("sizes fall at and beside every power of two, for one rank and for all") {
  Random random(1);
  std::set<int64_t> counts;
  for (int draw = 0; draw < 100'000; ++draw) counts.insert(draw_count(random, DType::kFloat32, 3));
  CHECK(counts.contains(0));
  for (int64_t bytes = 64; bytes <= 4 << 20; bytes *= 2) {
    for (const int64_t count : {bytes / 4, bytes / 4 / 3}) {
      INFO(count);
      CHECK((counts.contains(count - 1) && counts.contains(count) && counts.contains(count + 1)));
    }
  }
}

TEST_CASE("a given mesh is used, and the largest world gets programs too") {
  const MeshSpec mesh = *parse_mesh("a=16, b=16");
  const Plan plan = generate({.ranks = kMaxCaseRanks, .mesh = mesh, .seed = 2}, 0);
  CHECK(plan.program().mesh == mesh);
  CHECK(plan.step_count() > 0);
  CHECK(generate_layouts({.ranks = kMaxCaseRanks, .mesh = mesh, .seed = 2}, 0).mesh == mesh);
}

}  // namespace
}  // namespace funcol::test
