#pragma once

#include <absl/types/span.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <vector>

#include "faults/host_network.h"
#include "faults/shared_state.h"
#include "faults/trial.h"
#include "funcol/process_group/source_location.h"

namespace funcol::tools::faults {

// Follows one rank through its program, and strikes once if that rank is the victim. The victim
// signals itself or cuts its own paths, so that the time and the moment of the fault are known
// exactly.
class Injector {
 public:
  Injector(const Trial& trial, int rank, SharedState& shared, const HostNetwork& network);
  Injector(const Injector&) = delete;
  Injector& operator=(const Injector&) = delete;
  ~Injector();

  // Says where the rank now is. `step` is the round's first, and is ignored in start-up.
  void enter(Moment moment, int step);
  // After a round's waits. Removes a tripwire that the library did not touch.
  void leave_call();
  // Between a round's calls and its waits.
  void calls_made(int step);
  // Before a call that reads `input` as that many equal parts. If the fault is for its copy, a page
  // well inside each part is made unreadable, and the library's first touch of such a page strikes.
  void set_tripwire(int step, absl::Span<const std::byte> input, int parts);
  // The victim is about to make its odd call at `where`.
  void note_mismatch(SourceLocation where);

  // Whether this rank, a thread, is now to drop its groups as a dying process would.
  bool abandons() const { return trial_.threads && fault_.kind == FaultKind::kKill && struck_; }

 private:
  static void on_timer(int signal);
  static void on_access(int signal, siginfo_t* info, void* context);

  bool aims_at(Moment moment, int step) const;
  // Where ranks are processes, these three are safe in a signal handler.
  void strike(Moment moment);
  void open_tripwire() const;
  void cut_paths() const;

  const Trial& trial_;
  const Fault& fault_;
  SharedState& shared_;
  const HostNetwork& network_;
  // Whether this rank is to be killed or stalled, or is to make the cut.
  const bool target_;
  // Shared with the signal handlers. Neither atomic orders other data.
  std::atomic<Moment> moment_ = Moment::kInit;
  std::atomic<bool> struck_ = false;
  // The tripwire's pages. The list changes only while no call is in flight.
  std::vector<std::byte*> pages_;
  size_t page_bytes_;
  struct sigaction earlier_handler_ = {};
};

}  // namespace funcol::tools::faults
