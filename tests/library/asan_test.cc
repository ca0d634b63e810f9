#include <string>
#include <vector>

#include "support/catch.h"
#include "support/subprocess.h"

namespace funcol::test {
namespace {

TEST_CASE("AddressSanitizer reports a span that outlives its result, and no correct program") {
  const std::string length = GENERATE("4", "20000", "1000000");
  // g++ 12's sanitizers can crash at start-up on kernels that randomise many address bits.
  std::vector<std::string> command = {"setarch", "-R"};
  if (run_process({"setarch", "-R", "true"}).exit_status != 0) command.clear();
  command.insert(command.end(), {FUNCOL_COMMAND, "run", "-n", "2", "--", DANGLING_SPAN, length});
  const ProcessResult correct = run_process(command);
  command.emplace_back("dangle");
  const ProcessResult dangling = run_process(command);
  INFO(correct);
  INFO(dangling);
  CHECK(correct.exit_status == 0);
  CHECK(contains(dangling.out, "correct calls gave 0"));
  CHECK(contains(dangling.err, length == "4" ? "heap-use-after-free" : "use-after-poison"));
}

}  // namespace
}  // namespace funcol::test
