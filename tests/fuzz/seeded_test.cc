#include <absl/strings/escaping.h>

#include "mutate.h"
#include "support/catch.h"
#include "targets.h"

namespace funcol::fuzz {
namespace {

void run_mutations(const std::vector<std::string>& seeds, bool (*check)(std::string_view),
                   int rounds) {
  for (const std::string& seed : seeds) {
    INFO(absl::CHexEscape(seed));
    REQUIRE(check(seed));
  }
  std::mt19937_64 random(1);
  int accepted = 0;
  for (int round = 0; round < rounds; ++round) {
    std::string input = seeds[round % seeds.size()];
    for (int changes = 1 + random() % 3; changes > 0; --changes) mutate(input, random);
    try {
      accepted += check(input) ? 1 : 0;
    } catch (const std::exception& error) {
      FAIL("round " << round << " broke \"" << error.what() << "\": " << absl::CHexEscape(input));
    }
  }
  // Otherwise the mutations would be testing only one side of the parser.
  CHECK(accepted > rounds / 20);
  CHECK(accepted < rounds - rounds / 20);
}

TEST_CASE("mutated store frames keep the parser's and the service's properties") {
  run_mutations(store_frames::seeds(), store_frames::check, 3000);
}

TEST_CASE("mutated case files give a case or an error") {
  run_mutations(case_files::seeds(), case_files::check, 5000);
}

TEST_CASE("mutated headers and indexes of checkpoints are sound or refused") {
  run_mutations(checkpoint_files::seeds(), checkpoint_files::check, 3000);
}

TEST_CASE("mutated flight records give a sound verdict or an error") {
  run_mutations(trace_files::seeds(), trace_files::check, 2000);
}

}  // namespace
}  // namespace funcol::fuzz
