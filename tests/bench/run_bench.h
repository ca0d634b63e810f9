#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/catch.h"
#include "support/subprocess.h"

namespace funcol::test {

using Json = nlohmann::json;
using Strings = std::vector<std::string>;

inline const Strings kCollectives = {"all_reduce", "all_gather", "reduce_scatter",
                                     "all_to_all", "broadcast",  "reduce",
                                     "gather",     "scatter",    "sendrecv"};

inline ProcessResult bench(const Strings& flags, Strings command = {}) {
  command.insert(command.end(), {FUNCOL_COMMAND, "bench"});
  command.insert(command.end(), flags.begin(), flags.end());
  return run_process(command);
}

}  // namespace funcol::test
