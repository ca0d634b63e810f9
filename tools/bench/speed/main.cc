// With no arguments, times funcol against itself. With a peer's library and sizes in bytes, under
// that MPI's launcher, times funcol against the peer. The script `run` does both.
#include <absl/strings/numbers.h>
#include <dlfcn.h>

#include <iostream>
#include <memory>
#include <vector>

#include "against_mpi.h"
#include "base/status.h"
#include "bench/require.h"
#include "funcol/process_group/init.h"
#include "own_ratios.h"

namespace funcol::tools::speed {
namespace {

std::unique_ptr<Peer> load_peer(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_GLOBAL);
  void* maker = library != nullptr ? dlsym(library, "make_peer") : nullptr;
  if (maker == nullptr) throw std::runtime_error(dlerror());
  return std::unique_ptr<Peer>(reinterpret_cast<decltype(&make_peer)>(maker)());
}

void run(absl::Span<char* const> arguments) {
  if (arguments.empty()) return print_own_ratios(require(init()));
  std::vector<int64_t> sizes;
  for (const char* word : arguments.subspan(1)) {
    int64_t& bytes = sizes.emplace_back();
    if (!absl::SimpleAtoi(word, &bytes) || bytes < 1 || bytes > 1 << 30) {
      require(detail::invalid("a size is from 1 to 1073741824 bytes, not \"", word, '"'));
    }
  }
  const std::unique_ptr<Peer> peer = load_peer(arguments[0]);
  time_against(*peer, require(init()), sizes);
}

}  // namespace
}  // namespace funcol::tools::speed

int main(int count, char** arguments) {
  try {
    funcol::tools::speed::run(absl::MakeSpan(arguments, count).subspan(1));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
