#include "cases/case_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <string_view>

#include "base/file_descriptor.h"
#include "base/status.h"

namespace funcol::tools {
namespace {

absl::StatusOr<std::string> read_file(const std::string& path) {
  const detail::FileDescriptor file(path == "-" ? dup(STDIN_FILENO)
                                                : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return detail::system_error("cannot open " + path, errno);
  std::string content;
  std::array<char, 1 << 16> chunk;
  while (std::ssize(content) <= kMaxCaseFileBytes) {
    const ssize_t count = read(file.get(), chunk.data(), chunk.size());
    if (count < 0) return detail::system_error("cannot read " + path, errno);
    if (count == 0) return content;
    content.append(chunk.data(), count);
  }
  return detail::invalid(path, " is larger than the limit of ", kMaxCaseFileBytes >> 20, " MiB");
}

bool is_wide_text(std::string_view content) {
  return content.starts_with("\xff\xfe") || content.starts_with("\xfe\xff") ||
         content.substr(0, 2).find('\0') != std::string_view::npos;
}

}  // namespace

absl::StatusOr<std::vector<CaseLine>> read_case_lines(const std::string& path) {
  // Joining files puts their marks at the starts of later lines too.
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  FUNCOL_ASSIGN_OR_RETURN(const std::string content, read_file(path));
  if (is_wide_text(content)) {
    return detail::invalid(path, " is UTF-16 or binary; case files are UTF-8");
  }
  std::vector<CaseLine> lines;
  std::string_view rest = content;
  for (int64_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
    if (line.find_first_not_of(" \t\r") != std::string_view::npos) {
      lines.push_back({number, std::string(line)});
    }
  }
  return lines;
}

}  // namespace funcol::tools
