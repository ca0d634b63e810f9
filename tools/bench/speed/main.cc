// The program behind `tools/dev bench`. The script `run` starts it.
#include <absl/strings/numbers.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "base/status.h"
#include "mailbox.h"
#include "speed_bench.h"

namespace funcol::tools::speed {
namespace {

using Words = std::vector<std::string>;

constexpr char kUsage[] = R"(Usage:
  speed_bench compare RANKS shm|tcp TIMES_FILE BYTES... : NAME COMMAND... : NAME COMMAND... : ...
Under a launcher:
  speed_bench own|borrowed MAILBOX
  speed_bench itself [brief]
  speed_bench gpu LABEL CALLS)";

int64_t parse_count(const std::string& word, int64_t most) {
  int64_t count = 0;
  if (!absl::SimpleAtoi(word, &count) || count < 1 || count > most) {
    throw std::runtime_error(detail::text('"', word, "\" is not a number from 1 to ", most));
  }
  return count;
}

void run_compare(const Words& words) {
  std::vector<int64_t> sizes;
  std::vector<NamedCommand> commands;
  for (size_t at = 4; at < words.size(); ++at) {
    if (words[at] == ":" && at + 2 < words.size()) {
      commands.push_back({words[++at], {}});
    } else if (commands.empty()) {
      sizes.push_back(parse_count(words[at], 1 << 30));
    } else {
      commands.back().command.push_back(words[at]);
    }
  }
  if (sizes.empty() || commands.size() < 3) throw std::runtime_error(kUsage);
  const auto ranks = static_cast<int>(parse_count(words[1], Mailbox::kMostRanks));
  compare({ranks, words[2] == "tcp"}, sizes, commands, words[3]);
}

void run(const Words& words) {
  const std::string mode = words.empty() ? "" : words[0];
  if (mode == "compare") return run_compare(words);
  if ((mode == "own" || mode == "borrowed") && words.size() == 2) {
    return run_funcol_worker(mode == "borrowed", words[1].c_str());
  }
  if (words == Words{"itself"} || words == Words{"itself", "brief"}) {
    return print_own_ratios(/*brief=*/words.size() == 2);
  }
  if (mode == "gpu" && words.size() == 3) {
    return print_gpu_costs(words[1], static_cast<int>(parse_count(words[2], 1'000'000)));
  }
  throw std::runtime_error(kUsage);
}

}  // namespace
}  // namespace funcol::tools::speed

int main(int count, char** arguments) {
  return funcol::tools::exit_status_after(
      [&] { funcol::tools::speed::run({arguments + 1, arguments + count}); });
}
