#include "support/subprocess.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <map>
#include <ostream>
#include <system_error>

#include "bootstrap/launchers.h"
#include "store/secret.h"

namespace funcol::test {
namespace {

using detail::FileDescriptor;

constexpr absl::Duration kPollInterval = absl::Milliseconds(5);

[[noreturn]] void fail(const std::string& action, int error_number) {
  throw std::system_error(error_number, std::generic_category(), action);
}

// Files rather than pipes, so that a child never blocks on a test that is not reading.
FileDescriptor memory_file(std::string_view content = {}) {
  FileDescriptor file(memfd_create("subprocess", MFD_CLOEXEC));
  if (!file.valid()) fail("memfd_create", errno);
  if (!content.empty() && pwrite(file.get(), content.data(), content.size(), 0) !=
                              static_cast<ssize_t>(content.size())) {
    fail("pwrite", errno);
  }
  if (fcntl(file.get(), F_SETFL, O_APPEND) != 0) fail("fcntl", errno);
  return file;
}

std::string content_of(const FileDescriptor& file) {
  std::string content;
  std::array<char, 65536> block;
  while (true) {
    const ssize_t length = pread(file.get(), block.data(), block.size(), content.size());
    if (length < 0) fail("pread", errno);
    if (length == 0) return content;
    content.append(block.data(), length);
  }
}

std::vector<std::string> child_environment(const ProcessOptions& options) {
  std::map<std::string, std::string> entries;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    entries[text.substr(0, text.find('='))] = text;
  }
  for (const char* name : job_variables()) entries.erase(name);
  for (const std::string& name : options.unset) entries.erase(name);
  for (const auto& [name, value] : options.environment) {
    entries[name].assign(name).append("=").append(value);
  }
  std::vector<std::string> environment;
  environment.reserve(entries.size());
  for (const auto& [name, entry] : entries) environment.push_back(entry);
  return environment;
}

std::vector<char*> pointers_to(const std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

// A new process group, and default signals however the tests were started.
void isolate(posix_spawnattr_t& attributes) {
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
}

}  // namespace

std::vector<const char*> job_variables() {
  std::vector<const char*> names = detail::launcher_variables();
  names.insert(names.end(),
               {detail::store::kSecretVariable, "FUNCOL_SOCKET_FAMILY", "FUNCOL_SOCKET_IFNAME"});
  return names;
}

std::ostream& operator<<(std::ostream& out, const ProcessResult& result) {
  return out << (result.timed_out ? "timed out, " : "") << "exit status " << result.exit_status
             << ", signal " << result.signal << "\nstdout:\n"
             << result.out << "\nstderr:\n"
             << result.err;
}

Subprocess::Subprocess(const std::vector<std::string>& command, const ProcessOptions& options)
    : deadline_(options.timeout), out_(memory_file()), err_(memory_file()) {
  const std::string& program = command.at(0);
  const FileDescriptor input = memory_file(options.input);
  const std::vector<std::string> environment = child_environment(options);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, out_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err_.get(), STDERR_FILENO);
  if (!options.directory.empty()) {
    posix_spawn_file_actions_addchdir_np(&actions, options.directory.c_str());
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  isolate(attributes);
  const int error = posix_spawnp(&pid_, program.c_str(), &actions, &attributes,
                                 pointers_to(command).data(), pointers_to(environment).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail("cannot start " + program, error);
}

Subprocess::~Subprocess() {
  kill(-pid_, SIGKILL);
  while (waitpid(pid_, nullptr, 0) < 0 && errno == EINTR) {
  }
}

void Subprocess::send_signal(int signal) const {
  if (kill(pid_, signal) != 0) fail("kill", errno);
}

std::string Subprocess::out() const { return content_of(out_); }

std::string Subprocess::err() const { return content_of(err_); }

bool Subprocess::wait_for_output(std::string_view text) const {
  while (true) {
    const bool last_look = peek_at_end().has_value() || deadline_.passed();
    if (out().find(text) != std::string::npos || err().find(text) != std::string::npos) return true;
    if (last_look) return false;
    absl::SleepFor(kPollInterval);
  }
}

ProcessResult Subprocess::wait() {
  bool timed_out = false;
  std::optional<ProcessResult> result;
  while (!(result = peek_at_end())) {
    if (deadline_.passed()) {
      timed_out = true;
      kill(-pid_, SIGKILL);
    }
    absl::SleepFor(kPollInterval);
  }
  result->timed_out = timed_out;
  result->out = out();
  result->err = err();
  return *std::move(result);
}

std::optional<ProcessResult> Subprocess::peek_at_end() const {
  siginfo_t info{};
  if (waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0) fail("waitid", errno);
  if (info.si_pid == 0) return std::nullopt;
  ProcessResult result;
  (info.si_code == CLD_EXITED ? result.exit_status : result.signal) = info.si_status;
  return result;
}

ProcessResult run_process(const std::vector<std::string>& command, const ProcessOptions& options) {
  return Subprocess(command, options).wait();
}

}  // namespace funcol::test
