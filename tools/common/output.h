// What the commands' reports share.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>

namespace funcol::tools {

// "1 rank" or "2 ranks".
std::string counted(int64_t count, const char* noun);

// `text` as one line of valid UTF-8, fit for a terminal or for XML: control characters, characters
// that XML forbids and stray bytes become \xNN.
std::string printable(std::string_view text);

// Quotes `word` as one word of a command that the user may paste.
std::string shell_word(const std::string& word);

// For text or an attribute. `words` must already have passed through printable().
std::string escape_xml(const std::string& words);

absl::Status write_file(const std::string& path, const std::string& content);

}  // namespace funcol::tools
