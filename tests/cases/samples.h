// Lines of case files, and ways to run the command on them.
#pragma once

#include <absl/strings/str_replace.h>
#include <absl/time/clock.h>
#include <sys/types.h>

#include <csignal>
#include <fstream>
#include <string>
#include <vector>

#include "launch/supervisor.h"
#include "support/catch.h"
#include "support/subprocess.h"
#include "workload/case.h"

namespace funcol::test {

using Words = std::vector<std::string>;

inline const std::string kSumCase =
    R"({"format":1,"id":"sum","mesh":{"shape":[2],"names":["dp"]},"op":"all_reduce",)"
    R"("mesh_dim":"dp","args":{"reduce_op":"sum"},"dtype":"int64",)"
    R"("inputs":[[{"shape":[2],"data":[9007199254740993,-5]}],[{"shape":[2],"data":[2,7]}]],)"
    R"("expect":[[{"shape":[2],"data":[9007199254740995,2]}],)"
    R"([{"data":[9007199254740995,2],"shape":[2]}]]})";

// Sums, and then gathers the sums.
inline const std::string kProgramCase =
    R"({"format":1,"id":"chain","mesh":{"shape":[2],"names":["dp"]},"op":"program","steps":[)"
    R"({"call":"all_reduce","mesh_dims":["dp"],"reduce_op":"sum","ranks":[)"
    R"({"inputs":[{"dtype":"int32","shape":[2],"data":[1,2]}],"lag":1},)"
    R"({"inputs":[{"dtype":"int32","shape":[2],"data":[10,20]}],"delay_us":0}]},)"
    R"({"call":"all_gather_tensor","mesh_dims":["dp"],"dim":0,"ranks":[)"
    R"({"inputs":[{"step":0,"result":0}]},{"inputs":[{"result":0,"step":0}],"lag":0}]}]})";

inline std::string with(const std::string& text, const std::string& part,
                        const std::string& other) {
  REQUIRE(contains(text, part));
  return absl::StrReplaceAll(text, {{part, other}});
}

inline void check_refused(const std::string& line, const std::string& cause) {
  const absl::Status status = tools::parse_case(line).outcome.status();
  INFO(status << "\nshould say: " << cause);
  CHECK(absl::IsInvalidArgument(status));
  CHECK(contains(message_of(status), cause));
}

inline void check_one_error(const ProcessResult& result, const std::string& cause) {
  INFO(result << "\nshould say: " << cause);
  CHECK(result.exit_status == 2);
  CHECK(contains(result.err, cause));
  CHECK(result.err.find('\n') == result.err.size() - 1);
  CHECK(result.out.empty());
}

inline Words funcol_command(Words arguments) {
  arguments.insert(arguments.begin(), FUNCOL_COMMAND);
  return arguments;
}

inline std::string joined(const Words& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  return text;
}

inline ProcessResult run_replay(const std::string& input, Words flags = {}) {
  flags.insert(flags.begin(), {"replay", "/dev/stdin"});
  return run_process(funcol_command(flags), {.input = input});
}

inline Words under_launcher(int ranks, const Words& arguments) {
  Words command = funcol_command({"run", "-n", std::to_string(ranks), "--", FUNCOL_COMMAND});
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

// `timeout` signals its command and then the command's group, and a launcher passes both on.
inline void terminate_as_timeout_does(const Subprocess& process) {
  process.send_signal(SIGTERM);
  absl::SleepFor(absl::Milliseconds(10));
  kill(-process.pid(), SIGTERM);
}

// The process of a rank, in the one job that the test is running.
inline pid_t process_of_rank(int rank) {
  const std::string variable = '\0' + ("RANK=" + std::to_string(rank)) + '\0';
  std::vector<pid_t> found;
  for (const pid_t pid : tools::find_descendants()) {
    std::ifstream file("/proc/" + std::to_string(pid) + "/environ");
    std::string environment;
    std::getline(file, environment, static_cast<char>(0xff));
    if (contains('\0' + environment, variable)) found.push_back(pid);
  }
  REQUIRE(found.size() == 1);
  return found[0];
}

}  // namespace funcol::test
