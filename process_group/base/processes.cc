#include "base/processes.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <sys/stat.h>

#include <fstream>
#include <vector>

#include "base/status.h"
#include "base/text_file.h"

namespace funcol::detail {
namespace {

// Fields of /proc/PID/stat, counted from the state. The program's name, which comes before the
// state, may contain any character.
constexpr size_t kParentField = 1;
constexpr size_t kStartTimeField = 19;

// Empty if there is no such process.
std::vector<std::string> status_fields(pid_t pid) {
  std::string line;
  std::ifstream file = open_text_file(text("/proc/", pid, "/stat"));
  std::getline(file, line, '\0');
  const size_t name_end = line.rfind(") ");
  if (name_end == std::string::npos) return {};
  std::vector<std::string> fields = absl::StrSplit(line.substr(name_end + 2), ' ');
  if (fields.size() <= kStartTimeField) return {};
  return fields;
}

ProcessState state_in(const std::vector<std::string>& fields) {
  if (fields.empty() || fields[0] == "Z" || fields[0] == "X") return ProcessState::kEnded;
  return fields[0] == "T" || fields[0] == "t" ? ProcessState::kStopped : ProcessState::kRunning;
}

// Identifies this boot and pid namespace. Hosts or containers that start alike give their processes
// the same pids and start times.
std::string name_process_table() {
  std::string boot;
  open_text_file("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat space = {};
  stat("/proc/self/ns/pid", &space);
  return text(boot, ' ', space.st_ino);
}

}  // namespace

std::optional<std::string> name_process(pid_t pid) {
  const std::vector<std::string> fields = status_fields(pid);
  if (state_in(fields) == ProcessState::kEnded) return std::nullopt;
  return text(pid, ' ', fields[kStartTimeField], ' ', name_process_table());
}

ProcessState state_of(pid_t pid) { return state_in(status_fields(pid)); }

pid_t parent_of(pid_t pid) {
  const std::vector<std::string> fields = status_fields(pid);
  pid_t parent = 0;
  return !fields.empty() && absl::SimpleAtoi(fields[kParentField], &parent) ? parent : 0;
}

std::map<std::string, std::string> first_environment_of(pid_t pid) {
  std::map<std::string, std::string> variables;
  std::ifstream file = open_text_file(text("/proc/", pid, "/environ"));
  for (std::string entry; std::getline(file, entry, '\0');) {
    const size_t equals = entry.find('=');
    if (equals == std::string::npos) continue;
    variables.emplace(entry.substr(0, equals), entry.substr(equals + 1));
  }
  return variables;
}

}  // namespace funcol::detail
