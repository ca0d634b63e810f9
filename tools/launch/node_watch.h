#pragma once

#include <absl/status/status.h>

#include <condition_variable>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "funcol/process_group/store.h"
#include "launch/launcher.h"
#include "launch/nodes.h"
#include "launch/signal_forwarding.h"

namespace funcol::tools {

// Keeps a launcher in touch with the other nodes' launchers while its ranks run. A rank that fails
// before it calls init() is known only to its own launcher, and the other nodes' ranks would wait
// for it.
class NodeWatch {
 public:
  // Another node's failure or exit is sent to the supervisor on `socket`.
  NodeWatch(const LaunchOptions& options, const NodeShare& share, int socket)
      : options_(options), share_(share), socket_(socket) {}
  NodeWatch(const NodeWatch&) = delete;
  NodeWatch& operator=(const NodeWatch&) = delete;
  ~NodeWatch() { stop(); }

  // Does nothing for a job of one node.
  absl::Status start();
  // Tells the other nodes of this node's first failure. Later failures are ignored.
  void report_failure(const std::string& description);
  // Tells the other nodes, and any rank that waits for a full world, that `rank` has ended for
  // good. Call this once at most.
  void report_exit(int rank);
  // Call this when this node's ranks have ended. Node 0 stays, with its store, while any other node
  // runs. Returns the job's first failure if it happened on another node.
  std::string finish(const SignalForwarding& signals);

 private:
  void stop();
  void watch();
  // One exchange with the store; kAborted if the store has gone for good.
  absl::Status exchange(const std::string& own_failure, int own_exit, bool leaving);
  absl::Status exchange_exits(Store& store, int own_exit);
  absl::Status learn_first_failure();
  bool store_has_closed() const;
  void note_failure(std::string description);
  void outlast_others(const SignalForwarding& signals);

  const LaunchOptions& options_;
  const NodeShare share_;
  const int socket_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string own_failure_;
  int own_exit_ = -1;
  bool stopping_ = false;
  std::thread thread_;

  // Only `thread_` uses the members below, until it is joined.
  std::shared_ptr<Store> store_;
  bool reported_ = false;
  bool exit_known_ = false;
  bool failure_known_ = false;
  std::string others_failure_;
};

}  // namespace funcol::tools
