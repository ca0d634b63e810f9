#pragma once

#include <string>
#include <string_view>

namespace funcol::tools {

// `text` as one line of valid UTF-8, fit for a terminal or for XML: control characters, characters
// that XML forbids and stray bytes become \xNN.
std::string printable(std::string_view text);

}  // namespace funcol::tools
