#pragma once

#include <absl/status/status.h>
#include <absl/time/time.h>
#include <poll.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "net/credentials.h"
#include "net/libfabric.h"
#include "net/staging_pool.h"

namespace funcol::detail::net {

class Endpoint;

inline bool is_own_fault(const absl::Status& error) {
  return absl::IsResourceExhausted(error) || absl::IsInternal(error);
}

// Messages, in order, to and from one rank. Nothing blocks: requests are queued, also before the
// connection is made, and finish as the Endpoint progresses. Once the connection is destroyed,
// the requests' memory is left alone.
class Connection {
 public:
  Connection(Endpoint& endpoint, ConnectionKey key);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  Endpoint& endpoint() const { return endpoint_; }
  ConnectionKey key() const { return key_; }

  // A message is not empty, and must fit its receive.
  void send(const std::byte* data, int64_t bytes);
  void receive(std::byte* data, int64_t capacity);
  // While no receive is unfinished: whether a message has come. The next `receive` gets that
  // message, and must have the same `capacity`.
  bool peek(int64_t capacity);

  size_t unfinished_sends() const { return sends_.requests.size(); }
  size_t unfinished_receives() const { return receives_.requests.size(); }
  int64_t last_received_bytes() const { return last_received_bytes_; }
  // How many requests have finished, and 1 for connecting.
  uint64_t events() const { return events_; }
  // Whether all that was sent will arrive with no more help from this process.
  bool flush();

  bool connected() const { return state_ == State::kConnected; }
  // This end has asked for the connection, and has had no answer.
  bool dialing() const { return state_ == State::kDialing; }
  // Nothing more will be received.
  bool closed() const { return state_ == State::kClosed; }
  // Not OK once it is closed or a send has failed. kNotFound means that nothing listens for it,
  // kPermissionDenied that the two ends have different secrets, and kResourceExhausted or
  // kInternal that the fault is this process's own.
  const absl::Status& error() const { return error_; }

 private:
  friend class Endpoint;

  enum class State : uint8_t { kAwaited, kDialing, kConnected, kClosed };

  struct Request {
    std::byte* data;
    int64_t bytes;
    // Null except under RDMA.
    std::unique_ptr<StagingPool::Buffer> staged;
  };
  // The first `posted` requests are libfabric's, which finishes them in order.
  struct Queue {
    std::deque<Request> requests;
    size_t posted = 0;
  };

  // The endpoint calls the functions from here to `add_to`.
  // Whether it waits for the peer's request, and has taken none.
  bool awaits_request() const { return state_ == State::kAwaited && ep_ == nullptr; }
  void dial();
  void redial_if_due();
  // `socket` is absent under RDMA.
  absl::Status accept(fi_info& request, std::optional<int> socket);
  void on_connected(std::string_view answer);
  void on_completion(bool receiving, int64_t bytes);
  void on_failure(bool receiving, const absl::Status& error);
  void on_closed(const absl::Status& error);
  bool busy() const;
  void add_to(std::vector<pollfd>& awaited) const;

  absl::Status open(fi_info& info);
  absl::Status try_to_dial();
  void post(bool receiving);
  void deliver_peeked();
  absl::Status stage(Request& request, bool receiving);

  Endpoint& endpoint_;
  ConnectionKey key_;
  // Stands for the connection in libfabric's queues, whose entries may outlast it.
  uintptr_t id_;
  State state_ = State::kAwaited;
  absl::Status error_;
  absl::Duration redial_at_ = absl::InfiniteDuration();

  Queue sends_;
  Queue receives_;
  // Once `peek` has posted a receive into `peeked_`, and until a caller's receive has the message.
  bool peeking_ = false;
  std::unique_ptr<std::byte[]> peeked_;
  // The memory of a caller's receive that waits for the message in `peeked_`.
  std::byte* claimant_ = nullptr;
  int64_t last_received_bytes_ = 0;
  uint64_t events_ = 0;
  // The TCP provider may still hold bytes that it has reported as sent.
  bool unflushed_ = false;

  std::optional<int> socket_;
  // After the queues, so that it is closed before their staging buffers are freed.
  Owned<fid_ep> ep_;
};

}  // namespace funcol::detail::net
