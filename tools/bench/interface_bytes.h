#pragma once

#include <array>
#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>

namespace funcol::tools {

// Bytes received and sent on a network interface, as this host's kernel counts them.
inline std::array<int64_t, 2> interface_bytes(const std::string& name) {
  std::ifstream table("/proc/self/net/dev");
  for (std::string word; table >> word;) {
    if (word != name + ':') continue;
    std::array<int64_t, 9> fields{};
    for (int64_t& field : fields) table >> field;
    return {fields.front(), fields.back()};
  }
  throw std::runtime_error("there is no network interface " + name);
}

}  // namespace funcol::tools
