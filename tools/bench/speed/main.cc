// With no arguments, times funcol against itself. With a peer's library and sizes in bytes, under
// that MPI's launcher, times funcol against the peer. The script `run` does both.
#include <absl/strings/numbers.h>

#include <vector>

#include "base/status.h"
#include "speed_bench.h"

namespace funcol::tools::speed {
namespace {

void run(absl::Span<char* const> arguments) {
  if (arguments.empty()) return print_own_ratios();
  std::vector<int64_t> sizes;
  for (const char* word : arguments.subspan(1)) {
    int64_t& bytes = sizes.emplace_back();
    if (!absl::SimpleAtoi(word, &bytes) || bytes < 1 || bytes > 1 << 30) {
      require(detail::invalid("a size is from 1 to 1073741824 bytes, not \"", word, '"'));
    }
  }
  time_against(arguments[0], sizes);
}

}  // namespace
}  // namespace funcol::tools::speed

int main(int count, char** arguments) {
  return funcol::tools::exit_status_after(
      [&] { funcol::tools::speed::run(absl::MakeSpan(arguments, count).subspan(1)); });
}
