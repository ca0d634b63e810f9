#pragma once

#include <string>
#include <vector>

#include "common/json.h"
#include "support/catch.h"
#include "support/subprocess.h"

namespace funcol::test {

inline ProcessResult trace_command(std::vector<std::string> arguments,
                                   const ProcessOptions& options = {}) {
  arguments.insert(arguments.begin(), {FUNCOL_COMMAND, "trace"});
  return run_process(arguments, options);
}

inline tools::Field verdict_on(const std::string& folder, const std::string& finding,
                               const std::vector<int>& culprits) {
  const ProcessResult result = trace_command({folder, "--json"});
  INFO(result);
  REQUIRE(result.exit_status == (finding == "none" ? 0 : 1));
  tools::Field verdict = tools::Field::parse(result.out);
  CHECK(verdict["finding"].string() == finding);
  CHECK(verdict["culprits"].integers() == culprits);
  return verdict;
}

}  // namespace funcol::test
