// libFuzzer's entry points for the target that FUZZ_TARGET names. A broken property is an uncaught
// exception, which libFuzzer reports as a crash.
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <iostream>

#include "mutate.h"
#include "targets.h"

namespace target = funcol::fuzz::FUZZ_TARGET;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's own names.
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Takes --seeds=FOLDER, and writes the seeds there. libFuzzer ignores flags with two dashes.
int LLVMFuzzerInitialize(int* argc, char*** argv) {
  constexpr std::string_view kFlag = "--seeds=";
  for (int index = 1; index < *argc; ++index) {
    const std::string argument = (*argv)[index];
    if (!argument.starts_with(kFlag)) continue;
    int number = 0;
    for (const std::string& seed : target::seeds()) {
      const std::string path = argument.substr(kFlag.size()) + "/seed-" + std::to_string(++number);
      if (std::ofstream(path) << seed << std::flush) continue;
      std::cerr << "cannot write " << path << '\n';
      std::exit(2);
    }
  }
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  std::mt19937_64 random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string input(data, data + size);
  funcol::fuzz::mutate(input, random);
  return input.copy(reinterpret_cast<char*>(data), max_size);
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  target::check({reinterpret_cast<const char*>(data), size});
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
