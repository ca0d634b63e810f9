#include <absl/strings/numbers.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <system_error>
#include <vector>

#include "base/socket.h"
#include "base/status.h"
#include "base/variable.h"
#include "bootstrap/process_manager.h"
#include "store/client_connection.h"

namespace funcol::detail {
namespace {

// PMI's own limit.
constexpr size_t kMostPmiLineBytes = 1024;

bool is_connected_to(const std::vector<SocketAddress>& addresses) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    int descriptor = -1;
    if (!absl::SimpleAtoi(entry->path().filename().string(), &descriptor)) continue;
    const std::optional<SocketEnds> ends = SocketEnds::of(descriptor);
    if (ends && std::ranges::find(addresses, ends->peer) != addresses.end()) return true;
  }
  return false;
}

absl::StatusOr<FileDescriptor> connect_to_pmi_port(const Deadline& deadline) {
  const std::string endpoint = variable("PMI_PORT");
  const size_t colon = endpoint.rfind(':');
  int port = 0;
  if (colon == std::string::npos || !absl::SimpleAtoi(endpoint.substr(colon + 1), &port) ||
      port < 1 || port > 65535) {
    return invalid("that is not HOST:PORT");
  }
  FUNCOL_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses,
                          resolve(endpoint.substr(0, colon), port));
  // Hydra keeps one connection for each rank, so ours would cut off the MPI library's.
  if (has_mpi_library() || is_connected_to(addresses)) {
    return invalid("this process's MPI library needs it, so leave out -pmi-port if you can");
  }
  absl::StatusOr<FileDescriptor> socket;
  for (const SocketAddress& address : addresses) {
    socket = connect_to(address, deadline);
    if (socket.ok()) break;
  }
  return socket;
}

// What follows `start` in the next line.
absl::StatusOr<std::string> receive_pmi_line(store::ClientConnection& connection,
                                             const std::string& start, const Deadline& deadline) {
  for (std::string line; line.size() < kMostPmiLineBytes;) {
    FUNCOL_ASSIGN_OR_RETURN(const char next, connection.receive<char>(deadline));
    if (next == '\n') {
      if (line.starts_with(start)) return line.substr(start.size());
      break;
    }
    line += next;
  }
  return invalid("its reply is not \"", start, "\"");
}

absl::StatusOr<JobSize> query_pmi_port(const Deadline& deadline) {
  int rank = 0;
  if (!absl::SimpleAtoi(variable("PMI_ID"), &rank)) return invalid("PMI_ID is not a number");
  FUNCOL_ASSIGN_OR_RETURN(FileDescriptor socket, connect_to_pmi_port(deadline));
  store::ClientConnection connection(std::move(socket));
  FUNCOL_RETURN_IF_ERROR(connection.send(text("cmd=initack pmiid=", rank, '\n'), deadline));
  FUNCOL_RETURN_IF_ERROR(receive_pmi_line(connection, "cmd=initack", deadline).status());
  FUNCOL_ASSIGN_OR_RETURN(const std::string size,
                          receive_pmi_line(connection, "cmd=set size=", deadline));
  for (const std::string& start : {text("cmd=set rank=", rank), std::string("cmd=set debug=")}) {
    FUNCOL_RETURN_IF_ERROR(receive_pmi_line(connection, start, deadline).status());
  }
  // Hydra ends the job if a rank hangs up without this.
  FUNCOL_RETURN_IF_ERROR(connection.send("cmd=finalize\n", deadline));
  FUNCOL_RETURN_IF_ERROR(receive_pmi_line(connection, "cmd=finalize_ack", deadline).status());
  JobSize job;
  if (!absl::SimpleAtoi(size, &job.size)) return invalid("its size is not a number");
  return job;
}

}  // namespace

absl::StatusOr<JobSize> ask_pmi_port(const Deadline& deadline) {
  absl::StatusOr<JobSize> job = query_pmi_port(deadline);
  if (job.ok()) return job;
  return with_context(job.status(), text("PMI_PORT=\"", variable("PMI_PORT"), '"'));
}

}  // namespace funcol::detail
