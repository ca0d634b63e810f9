#include "common/output.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "base/status.h"
#include "base/utf8.h"

namespace funcol::tools {

std::string counted(int64_t count, const char* noun) {
  return detail::text(count, ' ', noun, count == 1 ? "" : "s");
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    // Empty for a stray byte. Characters in UTF-8 compare as their code points do.
    const std::string_view next = text.substr(0, detail::character_length(text));
    const bool control = next < " " || (next >= "\x7f" && next < "\u00a0");
    const bool plain = !control && next != "\ufffe" && next != "\uffff";
    result += plain ? std::string(next) : absl::StrFormat("\\x%02x", static_cast<uint8_t>(text[0]));
    text.remove_prefix(plain ? next.size() : 1);
  }
  return result;
}

std::string shell_word(const std::string& word) {
  const auto plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("/._-=,").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  return detail::text("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
}

std::string escape_xml(const std::string& words) {
  return absl::StrReplaceAll(words,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

absl::Status write_file(const std::string& path, const std::string& content) {
  std::ofstream file(path, std::ios::binary);
  file << content << std::flush;
  return file ? absl::OkStatus() : detail::system_error(detail::text("cannot write ", path), errno);
}

}  // namespace funcol::tools
