#pragma once

#include <absl/status/statusor.h>
#include <absl/time/time.h>

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "net/door.h"
#include "net/pause_watch.h"
#include "net/wire.h"
#include "net/workers.h"

namespace funcol::detail::net {

// Why a link cannot be used.
enum class Loss : uint8_t {
  kClosed,   // The rank closed a working link, so it has died unless it said goodbye.
  kSilent,   // Neither it nor its host has answered for the heartbeat limit.
  kHungUp,   // It lives, and has given this rank up.
  kRefused,  // Its door has gone, and it may have left in good order.
  kOwn,      // It could not be made, as for want of a descriptor.
};

// Short messages between ranks, in order for each pair, and the heartbeats that find a lost rank. A
// link is a wire that either rank asks for at the other's door when it first has something to say.
// Any thread may call it, and only `await` and `close` block.
class Links {
 public:
  static constexpr size_t kLongestMessage = 15 << 10;

  // Called on background threads, with no lock held.
  class Listener {
   public:
    virtual ~Listener() = default;
    virtual void on_message(int rank, std::string_view message) = 0;
    virtual void on_loss(int rank, Loss loss, const absl::Status& error) = 0;
    // What each heartbeat says. A new link sends one at once.
    virtual std::string heartbeat() = 0;
  };

  struct Setup {
    int rank;
    // Each rank's door: its address in network order, and then its port.
    std::string doors;
    int size;
    absl::Duration heartbeat_limit;
    Nic nic;
    std::unique_ptr<Door> door;
  };

  Links(Setup setup, Workers& workers, Listener& listener);
  ~Links();
  absl::Status start();

  const Nic& nic() const { return setup_.nic; }
  absl::Duration heartbeat_limit() const { return setup_.heartbeat_limit; }

  // With `expects_answer`, a short silence is enough to look for the rank.
  void send(int rank, const std::string& message, bool expects_answer = false);
  // On every link that there is.
  void send_to_all(const std::string& message);
  // Links to these ranks, and names one that does not answer.
  absl::Status await(const std::vector<int>& ranks, const Deadline& deadline);
  // For good.
  void drop(int rank);
  // Gives the other ends a moment to hang up first, and so show that they have read all. The
  // workers must then finish before this is destroyed.
  void close();

 private:
  struct Link;

  // These need the mutex.
  Link& link_to(int rank);
  void post(Link& link, const std::string& message);
  void end(Link& link);
  void knock(Link& link, absl::Duration now);

  void keep();
  void look_after_links(absl::Duration now, absl::Duration overslept);
  void take_note(int rank, const std::string& wire_address);
  void serve(Link& link);
  absl::Status connect(Link& link, const std::shared_ptr<Wire>& wire);
  absl::Status read(Link& link, Wire& wire);
  SocketAddress door_of(int rank) const;

  Setup setup_;
  Workers& workers_;
  Listener& listener_;

  std::mutex mutex_;
  std::condition_variable changed_;
  // An entry stays for good, so that a lost rank stays lost.
  std::map<int, std::unique_ptr<Link>> links_;
  bool closing_ = false;
  PauseWatch pauses_;
};

}  // namespace funcol::detail::net
