#pragma once

#include <absl/types/span.h>

#include <atomic>
#include <csignal>
#include <cstddef>
#include <vector>

#include "faults/board.h"
#include "faults/trial.h"
#include "funcol/process_group/source_location.h"

namespace funcol::tools::faults {

// Follows one rank through its program, and strikes once if that rank is the victim. The victim
// signals itself, so that the time and the moment of the fault are known exactly.
class Injector {
 public:
  Injector(const Trial& trial, int rank, Board& board);
  Injector(const Injector&) = delete;
  Injector& operator=(const Injector&) = delete;
  ~Injector();

  // Says where the rank now is. `step` does not count in start-up.
  void enter(Moment moment, int step);
  void leave_call() { moment_ = Moment::kBetweenCalls; }
  // Between a step's calls and its waits.
  void calls_made(int step);
  // Before a call that reads `input` as that many equal parts. If the fault is for its copy, a page
  // well inside each part is made unreadable, and the library's first touch of one strikes.
  void set_tripwire(int step, absl::Span<const std::byte> input, int parts);
  // The victim is about to make its odd call there.
  void note_mismatch(SourceLocation where);

  // Whether this rank, a thread, is now to drop its groups as a dying process would.
  bool abandons() const { return trial_.threads && fault_.kind == FaultKind::kKill && struck_; }

 private:
  static void on_timer(int signal);
  static void on_access(int signal, siginfo_t* info, void* context);

  bool aims_at(Moment moment, int step) const;
  // These two are safe in a signal handler, where ranks are processes.
  void strike(Moment moment);
  void open_tripwire() const;

  const Trial& trial_;
  const Fault& fault_;
  Board& board_;
  // Whether this rank is to be killed or stalled.
  const bool target_;
  // For the handlers. Neither orders other data.
  std::atomic<Moment> moment_ = Moment::kInit;
  std::atomic<bool> struck_ = false;
  // Written before the call that can trip them is made, and never after.
  std::vector<std::byte*> pages_;
  size_t page_bytes_;
  struct sigaction earlier_handler_ = {};
};

}  // namespace funcol::tools::faults
