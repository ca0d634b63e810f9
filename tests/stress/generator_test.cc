#include "stress/generator.h"

#include <set>

#include "stress/coverage.h"
#include "stress/shapes.h"
#include "support/catch.h"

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
  INFO(coverage.table());
  CHECK(!contains(coverage.json().text(), ":0"));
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
}

}  // namespace
}  // namespace funcol::test
