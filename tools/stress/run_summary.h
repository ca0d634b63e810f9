// What the reports of `funcol stress` have in common, with and without --faults.
#pragma once

#include <absl/time/time.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/deadline.h"
#include "common/json.h"
#include "common/platform.h"

namespace funcol::tools {

struct RunSummary {
  uint64_t seed = 0;
  int ranks = 0;
  bool threads = false;
  // Unset if the ranks did not start.
  std::optional<Platform> platform = {};
  int64_t passed = 0;
  absl::Duration elapsed = {};
  bool interrupted = false;

  Json json(const std::vector<Json>& failures) const;
  int exit_status(bool failed) const;
};

struct JUnitSuite {
  struct Failure {
    std::string id;
    std::string type;
    std::string message;
    std::vector<std::string> lines;
  };

  std::string name;
  std::string class_name;
  // Such as "programs". One test case stands for all that passed, of which there may be millions.
  std::string passes;
  std::vector<Failure> failures = {};

  // Any bytes may be in the failures' text.
  std::string xml(const RunSummary& run) const;
};

// Does nothing if `path` is empty. Call it before a run too, with no content, so that a long run
// does not end with nowhere to report, or leave an old report.
absl::Status save_junit(const std::string& path, const std::string& content);

// A line on standard error that is rewritten in place, if standard error is a terminal.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { show(""); }

  bool due() const { return next_.passed(); }
  void show(const std::string& line);

 private:
  detail::Deadline next_{absl::ZeroDuration()};
};

}  // namespace funcol::tools
