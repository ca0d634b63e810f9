#include "workload/case_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <utility>

#include "base/file_descriptor.h"
#include "base/status.h"
#include "common/json.h"

namespace funcol::tools {
namespace {

constexpr std::string_view kBlanks = " \t\r";

void extend_line(std::string& line, std::string_view more) {
  constexpr size_t kMostKept = kMaxCaseLineBytes + kByteOrderMark.size() + 1;
  const size_t kept = std::min(more.size(), kMostKept - line.size());
  line.append(more.substr(0, kept));
  // Cutting a line short must not make it blank.
  const size_t dropped = more.find_first_not_of(kBlanks, kept);
  if (dropped != std::string_view::npos) line.back() = more[dropped];
}

}  // namespace

absl::Status read_case_lines(const std::string& path, absl::FunctionRef<bool(CaseLine)> take) {
  const detail::FileDescriptor file(path == "-" ? dup(STDIN_FILENO)
                                                : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.valid()) return detail::system_error("cannot open " + path, errno);
  std::array<char, 1 << 16> buffer;
  std::string start;
  CaseLine line{.number = 1, .text = ""};
  for (int64_t total = 0;;) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return detail::system_error("cannot read " + path, errno);
    std::string_view rest(buffer.data(), count);
    total += count;
    if (total > kMaxCaseFileBytes) {
      return detail::invalid(path, " is larger than the limit of ", kMaxCaseFileBytes >> 20,
                             " MiB");
    }
    start.append(rest.substr(0, 2 - start.size()));
    // The last line need not end with a newline.
    if (count == 0) rest = "\n";
    for (size_t end = 0; (end = rest.find('\n')) != std::string_view::npos;) {
      if (is_wide_text(start)) {
        return detail::invalid(path, " is UTF-16 or binary; case files are UTF-8");
      }
      extend_line(line.text, rest.substr(0, end));
      rest.remove_prefix(end + 1);
      CaseLine whole = std::exchange(line, {line.number + 1, ""});
      if (whole.text.starts_with(kByteOrderMark)) whole.text.erase(0, kByteOrderMark.size());
      const bool blank = whole.text.find_first_not_of(kBlanks) == std::string::npos;
      if (!blank && !take(std::move(whole))) return absl::OkStatus();
    }
    if (count == 0) return absl::OkStatus();
    extend_line(line.text, rest);
  }
}

}  // namespace funcol::tools
