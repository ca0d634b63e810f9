// Streams as queues, run late and in random order by a background thread.
#pragma once

#include <algorithm>
#include <deque>
#include <functional>

#include "machine.h"

namespace funcol::simulator {

// A place in one stream's order. Each live stream has a lane of its own.
struct Moment {
  size_t lane = 0;
  uint64_t tick = 0;
};

// A vector clock: the last tick of each lane that is certain to have passed.
class Clock {
 public:
  bool covers(Moment moment) const {
    return moment.tick <= (moment.lane < ticks_.size() ? ticks_[moment.lane] : 0);
  }
  void include(Moment moment) {
    if (ticks_.size() <= moment.lane) ticks_.resize(moment.lane + 1);
    ticks_[moment.lane] = std::max(ticks_[moment.lane], moment.tick);
  }
  void include(const Clock& other) {
    for (size_t lane = other.ticks_.size(); lane-- > 0;) include({lane, other.ticks_[lane]});
  }

 private:
  std::vector<uint64_t> ticks_;
};

// The work that the host has seen finish, which therefore precedes everything enqueued later.
Clock& host_clock();

struct Op;
struct Capture;
using OpPtr = std::shared_ptr<Op>;
using StreamPtr = std::shared_ptr<Stream>;

// What a stuck stream or a blocked thread needs, for finding deadlocks.
struct Awaited {
  void add(const OpPtr& op);

  std::vector<const Stream*> streams;
  // Devices whose host side has yet to make a call.
  std::vector<int> hosts;
  // For a stream: an abort would unblock it. For a thread: the thread is inside an abort.
  bool abort = false;
};

enum class Progress { kStuck, kMoved, kDone };

class Task {
 public:
  virtual ~Task() = default;
  virtual Progress advance(const Op& op) = 0;
  virtual void list_awaited(Awaited& /*awaited*/) const {}
};

// A recipe for an op on a stream. A graph keeps its Work, and makes new tasks at each replay.
struct Work {
  std::string_view name;
  // Empty for a marker that does no work. The function may add to the op's `after`.
  std::function<std::unique_ptr<Task>(const OpPtr&)> make_task = {};
};

// Work of the current call that is done in one step.
Work simple_work(std::function<void(const Op&)> run);

struct Op {
  std::string_view name;
  int device = 0;
  Moment moment;
  Clock clock;
  bool done = false;
  // The fields below are cleared when the op is done.
  const Stream* stream = nullptr;
  std::vector<OpPtr> after;
  std::unique_ptr<Task> task;
};

struct Stream {
  Stream(int device_index, bool is_blocking);
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream();

  const int device;
  // Whether the stream synchronises with the legacy stream.
  const bool blocking;
  bool destroyed = false;
  Moment last_moment;
  std::deque<OpPtr> queue;
  OpPtr tail;
  std::shared_ptr<Capture> capture;
};

// Null entries of `after` are ignored.
OpPtr submit(const StreamPtr& stream, const Work& work, std::vector<OpPtr> after);
// The last op of each of the device's streams that has work left.
std::vector<OpPtr> unfinished_work(int device);

// Call after any change that may unblock a stream or a thread.
void note_change();
// Stops delaying work, since the host is waiting for it.
void hurry();

// Releases the mutex until `ready` returns true. Other threads call `ready` too.
void block(int device, const std::function<bool()>& ready,
           const std::function<void(Awaited&)>& list_awaited);
// Blocks until the ops are done, and adds them to the host's clock.
void synchronize(int device, const std::vector<OpPtr>& ops);
// Blocks until no work can move and no callback runs, or for the deadlock time at most.
void settle();

// Calls a program's function on a new thread, since the function may block. Sets the returned flag
// afterwards.
std::shared_ptr<const bool> start_callback(void (*function)(void*), void* argument);

}  // namespace funcol::simulator
