#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "base/file_descriptor.h"
#include "net/endpoint.h"
#include "net/pause_watch.h"

namespace funcol::detail::net {

// Why a link cannot be used.
enum class Loss : uint8_t {
  kClosed,   // The rank closed a working link, so it has died unless it said goodbye.
  kSilent,   // Neither it nor its host has answered for the heartbeat limit.
  kHungUp,   // It lives, and has given this rank up.
  kRefused,  // Its port is closed, and it may have left in good order.
  kOwn,      // It could not be made, as for want of a descriptor.
};

// Short messages between ranks, in order for each pair, and the heartbeats that find a lost rank.
// Either rank dials a link when it first has something to say, and one thread serves all links.
// Any thread may call this class, and only `await` and `close` block. No function calls the
// listener.
//
// Links use TCP even where data uses RDMA. A silent rank's port is pinged with a bare connection,
// which the rank's kernel answers. That tells a paused rank from a dead one, and from one that is
// cut off.
class Links {
 public:
  // Called on the links' thread, with no lock held. The calls must not block.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_message(int rank, std::string_view message) = 0;
    // After kSilent the link stays open until this returns, so a last message can precede its end.
    virtual void on_loss(int rank, Loss loss, const absl::Status& error) = 0;
    // What each heartbeat says. It is asked at least once a tick, and a new link sends it at once.
    virtual std::string heartbeat() = 0;
  };

  struct Setup {
    std::unique_ptr<Endpoint> endpoint;
    absl::Duration heartbeat_limit;
  };

  Links(Setup setup, Listener& listener);
  ~Links();
  absl::Status start();

  absl::Duration heartbeat_limit() const { return heartbeat_limit_; }

  // With `expects_answer`, a short silence is enough to ping the rank.
  void send(int rank, const std::string& message, bool expects_answer = false);
  // On every link that there is.
  void send_to_all(const std::string& message);
  // Links to these ranks, which do the same, and names one that does not answer.
  absl::Status await(const std::vector<int>& ranks, const Deadline& deadline);
  // For good.
  void drop(int rank);
  // Gives the other ends a moment to hang up first, and so show that they have read all. The
  // listener is not called afterwards.
  void close();

 private:
  struct Link;
  // What the listener is to hear of one link, the messages first.
  struct News {
    int rank;
    std::vector<std::string> messages = {};
    std::optional<Loss> loss = {};
    absl::Status error = {};
  };

  void run();
  void report(const std::vector<News>& news);
  void wake() const;

  // These need the mutex.
  Link& link_to(int rank);
  void post(Link& link, const std::string& message);
  void end(Link& link);
  std::vector<News> serve(const std::string& heartbeat);
  void read(Link& link, News& news);
  std::optional<Loss> judge_closure(Link& link);
  std::optional<Loss> judge_ping(Link& link);
  std::optional<Loss> keep_alive(Link& link, const std::string& heartbeat);

  std::unique_ptr<Endpoint> endpoint_;
  absl::Duration heartbeat_limit_;
  absl::Duration tick_;
  Listener& listener_;
  FileDescriptor waker_;
  std::thread thread_;

  // Also guards the endpoint.
  std::mutex mutex_;
  std::condition_variable changed_;
  // An entry stays for good, so that a lost rank stays lost.
  std::map<int, std::unique_ptr<Link>> links_;
  bool closing_ = false;
  absl::Duration served_at_;
  PauseWatch pauses_;
};

}  // namespace funcol::detail::net
