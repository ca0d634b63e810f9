#include "faults/workspace.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>

#include "base/status.h"
#include "base/variable.h"

namespace funcol::tools::faults {
namespace {

std::set<std::string> names_in(const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
       entry.increment(error)) {
    names.insert(entry->path().filename());
  }
  return names;
}

// Other programs make entries too, so only funcol's count.
std::set<std::string> own_shared_memory() {
  std::set<std::string> names = names_in("/dev/shm");
  std::erase_if(names, [](const std::string& name) { return !absl::StrContains(name, "funcol"); });
  return names;
}

}  // namespace

absl::StatusOr<Workspace> Workspace::make() {
  Workspace space;
  space.reservation_ = detail::FileDescriptor(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int reserved = space.reservation_.get();
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof(address);
  const int yes = 1;
  if (reserved < 0 || bind(reserved, reinterpret_cast<sockaddr*>(&address), size) != 0 ||
      setsockopt(reserved, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) != 0 ||
      getsockname(reserved, reinterpret_cast<sockaddr*>(&address), &size) != 0) {
    return detail::system_error("cannot reserve a port on 127.0.0.1", errno);
  }
  space.port_ = ntohs(address.sin_port);

  const std::string preset = detail::variable("TMPDIR");
  const std::string parent = preset.empty() ? "/tmp" : preset;
  std::string pattern = parent + "/funcol-trial-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) {
    return detail::system_error(detail::text("cannot make a folder in ", parent), errno);
  }
  space.folder_ = pattern;
  for (const char* name : {"tmp", "trace"}) {
    std::error_code error;
    if (!std::filesystem::create_directory(space.folder_ / name, error)) {
      space.remove();
      return detail::system_error(detail::text("cannot make a folder in ", pattern), error.value());
    }
  }
  space.shared_memory_before_ = own_shared_memory();
  return space;
}

absl::Status Workspace::make_hosts(int count) {
  FUNCOL_ASSIGN_OR_RETURN(network_, HostNetwork::make(count));
  return absl::OkStatus();
}

absl::Status Workspace::enter() {
  reservation_ = {};
  // The injector needs its signals, whatever the command was started with.
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  const detail::FileDescriptor log(
      open((folder_ / "output.log").c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!log.valid() || dup2(log.get(), STDOUT_FILENO) < 0 || dup2(log.get(), STDERR_FILENO) < 0) {
    return detail::system_error("cannot open a trial's output.log", errno);
  }
  // Rank 0 is to serve the store, and each rank to choose its own GPU.
  for (const char* name : {"TORCHELASTIC_USE_AGENT_STORE", "FUNCOL_LAUNCHER_STORE", "LOCAL_RANK"}) {
    unsetenv(name);
  }
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  setenv("MASTER_PORT", std::to_string(port_).c_str(), 1);
  setenv("TMPDIR", (folder_ / "tmp").c_str(), 1);
  setenv("FUNCOL_TRACE_DIR", (folder_ / "trace").c_str(), 1);
  return absl::OkStatus();
}

absl::Status Workspace::enter_host(int host) const {
  // These describe the machine's own network, or would split a host.
  for (const char* name :
       {"FUNCOL_SOCKET_IFNAME", "FUNCOL_SOCKET_FAMILY", "FUNCOL_RANKS_PER_HOST"}) {
    unsetenv(name);
  }
  setenv("MASTER_ADDR", HostNetwork::address_of(0).c_str(), 1);
  // No other process can reach the hosts, so the secret need not be one.
  setenv("FUNCOL_JOB_SECRET", "the-hosts-of-a-fault-trial", 1);
  return network_.enter(host);
}

std::vector<std::string> Workspace::find_leftovers() {
  std::vector<std::string> found;
  if (listen(reservation_.get(), 1) != 0) {
    found.push_back(detail::text("a listening socket on port ", port_));
  }
  for (const std::string& name : names_in(folder_ / "tmp")) {
    found.push_back(detail::text("the temporary file ", name));
  }
  for (const std::string& name : own_shared_memory()) {
    if (!shared_memory_before_.contains(name)) found.push_back(detail::text("/dev/shm/", name));
  }
  return found;
}

void Workspace::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

int count_listening_sockets() {
  int count = 0;
  for (const std::string& name : names_in("/proc/self/fd")) {
    int descriptor = 0;
    int listens = 0;
    socklen_t size = sizeof(listens);
    if (absl::SimpleAtoi(name, &descriptor) &&
        getsockopt(descriptor, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) == 0 && listens != 0) {
      ++count;
    }
  }
  return count;
}

absl::Duration longest_runnable_time() {
  absl::Duration longest;
  for (const std::string& thread : names_in("/proc/self/task")) {
    int64_t running = 0;
    int64_t queued = 0;
    std::ifstream("/proc/self/task/" + thread + "/schedstat") >> running >> queued;
    longest = std::max(longest, absl::Nanoseconds(running + queued));
  }
  return longest;
}

}  // namespace funcol::tools::faults
