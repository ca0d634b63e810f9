#include "support/checks.h"

#include <absl/time/clock.h>

#include <stdexcept>
#include <string_view>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::test {

using detail::text;

void expect(bool holds, const std::string& claim, SourceLocation where) {
  if (!holds) throw std::runtime_error(text(file_and_line(where), ": expected ", claim));
}

void wait_until(absl::FunctionRef<bool()> condition, SourceLocation where) {
  const detail::Deadline deadline(absl::Seconds(30));
  while (!condition()) {
    expect(!deadline.passed(), "the condition to come true in time", where);
    absl::SleepFor(absl::Milliseconds(1));
  }
}

void ok(const absl::Status& status, SourceLocation where) {
  if (!status.ok()) expect(false, text("success, but got ", status), where);
}

void ok(const Work& work, SourceLocation where) { ok(work.wait(), where); }

void expect_error(const absl::Status& status, absl::StatusCode code,
                  const std::vector<std::string>& parts, SourceLocation where) {
  expect(status.code() == code, text(code, ", but got ", status), where);
  const std::string message(status.message());
  for (const std::string& part : parts) {
    expect(message.find(part) != std::string::npos, text('"', part, "\" in ", status), where);
  }
}

std::string file_and_line(SourceLocation where) {
  const std::string_view path = where.file();
  return text(path.substr(path.rfind('/') + 1), ":", where.line());
}

}  // namespace funcol::test
