// What the commands' reports share.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>

namespace funcol::tools {

// "1 rank" or "2 ranks".
std::string counted(int64_t count, const char* noun);

// Quotes `word` as one word of a command that the user may paste.
std::string shell_word(const std::string& word);

// For text or an attribute. `words` must already have passed through printable().
std::string escape_xml(const std::string& words);

absl::Status write_file(const std::string& path, const std::string& content);

}  // namespace funcol::tools
