#pragma once

#include <absl/strings/str_split.h>
#include <absl/time/clock.h>

#include <algorithm>
#include <string>
#include <vector>

#include "funcol/process_group/store.h"
#include "support/catch.h"
#include "support/platform.h"
#include "support/subprocess.h"

namespace funcol::test {

using Strings = std::vector<std::string>;

// The command that runs a shell script as each rank.
inline Strings job(int ranks, const std::string& script, const Strings& flags = {}) {
  Strings command = {FUNCOL_COMMAND, "run", "-n", std::to_string(ranks)};
  command.insert(command.end(), flags.begin(), flags.end());
  command.insert(command.end(), {"--", "sh", "-c", script});
  return command;
}

// `command` as "$@" in a shell script.
inline Strings in_shell(const std::string& script, Strings command) {
  command.insert(command.begin(), {"sh", "-c", script, "sh"});
  return command;
}

inline Strings sorted_lines(const std::string& text) {
  Strings lines = absl::StrSplit(text, '\n', absl::SkipEmpty());
  std::sort(lines.begin(), lines.end());
  return lines;
}

inline std::string unused_port() { return std::to_string(reserve_port()); }

template <class Condition>
bool eventually(Condition holds) {
  for (const detail::Deadline deadline(absl::Seconds(60)); !holds();) {
    if (deadline.passed()) return false;
    absl::SleepFor(absl::Milliseconds(10));
  }
  return true;
}

}  // namespace funcol::test
