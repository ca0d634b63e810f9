#include "common/output.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <string_view>

#include "base/status.h"

namespace funcol::tools {

std::string counted(int64_t count, const char* noun) {
  return detail::text(count, ' ', noun, count == 1 ? "" : "s");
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
