// A kernel's data goes between processes in a memory file, passed in a local datagram. Neither has
// a name in any folder, so a killed rank leaves nothing behind.
#include "remote_ranks.h"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <thread>

#include "base/file_descriptor.h"
#include "real_library.h"

namespace funcol::real_nccl {
namespace {

using detail::FileDescriptor;
using simulator::Round;

// The call's pointers and name mean nothing to the receiver.
struct Arrival {
  int rank;
  uint64_t position;
  simulator::Call call;
};

// One Arrival and one descriptor.
struct Datagram {
  Datagram() = default;
  Datagram(const Datagram&) = delete;
  Datagram& operator=(const Datagram&) = delete;

  Arrival arrival = {};
  iovec data = {&arrival, sizeof(arrival)};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {nullptr, 0, &data, 1, control.data(), control.size(), 0};
};

sockaddr_un address_of(uint64_t key, int rank) {
  sockaddr_un address = {.sun_family = AF_UNIX, .sun_path = {}};
  std::snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1,
                "funcol-real-nccl-%" PRIx64 "-%d", key, rank);
  return address;
}

void require(bool done, const char* action) {
  if (!done) give_up(simulator::text("cannot ", action, ": ", std::strerror(errno)));
}

class DatagramRanks final : public simulator::RemoteRanks {
 public:
  DatagramRanks(uint64_t key, int rank)
      : key_(key), rank_(rank), socket_(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0)) {
    const sockaddr_un own = address_of(key, rank);
    require(bind(socket_.get(), reinterpret_cast<const sockaddr*>(&own), sizeof(own)) == 0,
            "open a communicator's socket");
  }

  void announce(const Round& round, const Round::Seat& seat) override {
    const auto input = std::make_shared<FileDescriptor>(memfd_create("input", MFD_CLOEXEC));
    require(write(input->get(), seat.input.data(), seat.input.size()) == std::ssize(seat.input),
            "pass on a kernel's input");
    for (const Round::Seat& other : round.seats) {
      if (other.rank == rank_) continue;
      unsent_.push_back({other.rank, {rank_, round.position, *seat.call}, input});
    }
    send_unsent();
    if (!flushed()) wake();
  }

  bool flushed() const override { return unsent_.empty(); }

  void close() {
    closed_ = true;
    wake();
  }

  // The body of the thread that sends and receives arrivals.
  void serve(simulator::Communicator& communicator) {
    std::unique_lock lock(simulator::machine().mutex);
    while (!closed_) {
      // Retry soon if a peer has yet to open its socket, or is paused with a full socket.
      const int limit_ms = flushed() ? -1 : 1;
      lock.unlock();
      pollfd readable = {socket_.get(), POLLIN, 0};
      poll(&readable, 1, limit_ms);
      lock.lock();
      while (receive(communicator)) {
      }
      if (flushed()) continue;
      send_unsent();
      if (flushed()) simulator::note_change();
    }
  }

 private:
  struct Unsent {
    int to;
    Arrival arrival;
    std::shared_ptr<FileDescriptor> input;
  };

  void send_unsent() {
    std::erase_if(unsent_, [&](const Unsent& message) {
      sockaddr_un to = address_of(key_, message.to);
      Datagram datagram;
      datagram.arrival = message.arrival;
      datagram.header.msg_name = &to;
      datagram.header.msg_namelen = sizeof(to);
      cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
      *rights = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
      const int file = message.input->get();
      std::memcpy(CMSG_DATA(rights), &file, sizeof(file));
      return sendmsg(socket_.get(), &datagram.header, MSG_DONTWAIT) >= 0;
    });
  }

  // False if nothing was waiting.
  bool receive(simulator::Communicator& communicator) const {
    Datagram datagram;
    const ssize_t bytes = recvmsg(socket_.get(), &datagram.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (bytes <= 0) return bytes == 0;
    const cmsghdr* rights = CMSG_FIRSTHDR(&datagram.header);
    require(rights != nullptr, "receive a descriptor");
    int file = -1;
    std::memcpy(&file, CMSG_DATA(rights), sizeof(file));
    const FileDescriptor owned(file);
    auto& [rank, position, call] = datagram.arrival;
    call.name = "a call of another process";
    simulator::Bytes input(call.input.bytes);
    require(pread(file, input.data(), input.size(), 0) == std::ssize(input),
            "read another kernel's input");
    simulator::arrive_from_remote(communicator, rank, position, call, std::move(input));
    return true;
  }

  // An empty datagram ends the thread's poll.
  void wake() const {
    const sockaddr_un own = address_of(key_, rank_);
    const FileDescriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sendto(sender.get(), "", 0, MSG_DONTWAIT, reinterpret_cast<const sockaddr*>(&own), sizeof(own));
  }

  const uint64_t key_;
  const int rank_;
  const FileDescriptor socket_;
  // The machine's mutex guards the fields below.
  std::vector<Unsent> unsent_;
  bool closed_ = false;
};

}  // namespace

std::function<void()> connect_remote_ranks(const simulator::CommunicatorPtr& communicator,
                                           uint64_t key) {
  const auto ranks = std::make_shared<DatagramRanks>(key, communicator->rank);
  communicator->remote = ranks;
  std::thread([ranks, communicator] { ranks->serve(*communicator); }).detach();
  return [ranks] { ranks->close(); };
}

}  // namespace funcol::real_nccl
