// What libFuzzer and the seeded tests both run. Each target has valid inputs to start from, and a
// `check` that throws BrokenProperty, or else says whether the parser accepted the whole input.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace funcol::fuzz {

class BrokenProperty : public std::logic_error {
 public:
  using std::logic_error::logic_error;
};

inline void require(bool holds, const char* property) {
  if (!holds) throw BrokenProperty(property);
}

// The input is one client's bytes.
namespace store_frames {
std::vector<std::string> seeds();
bool check(std::string_view input);
}  // namespace store_frames

namespace case_files {
std::vector<std::string> seeds();
bool check(std::string_view input);
}  // namespace case_files

// The input is JSON: a safetensors header, funcol's index, or that of a Hugging Face model.
namespace checkpoint_files {
std::vector<std::string> seeds();
bool check(std::string_view input);
}  // namespace checkpoint_files

// The input is several ranks' files, with a form feed between them.
namespace trace_files {
std::vector<std::string> seeds();
bool check(std::string_view input);
}  // namespace trace_files

}  // namespace funcol::fuzz
