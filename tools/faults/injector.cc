#include "faults/injector.h"

#include <absl/time/clock.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>

#include "base/deadline.h"
#include "base/status.h"

namespace funcol::tools::faults {
namespace {

// The victim's injector, if the victim is a process. Set before the handlers are installed.
std::atomic<Injector*> signalled_injector = nullptr;

void set_timer(absl::Duration delay) {
  const itimerval timer = {.it_interval = {}, .it_value = absl::ToTimeval(delay)};
  setitimer(ITIMER_REAL, &timer, nullptr);
}

}  // namespace

Injector::Injector(const Trial& trial, int rank, SharedState& shared, const HostNetwork& network)
    : trial_(trial),
      fault_(trial.fault),
      shared_(shared),
      network_(network),
      target_(rank == fault_.victim && fault_.kind != FaultKind::kNone &&
              fault_.kind != FaultKind::kMismatch),
      page_bytes_(sysconf(_SC_PAGESIZE)) {
  if (!target_ || trial.threads) return;
  signalled_injector = this;
  struct sigaction action = {};
  action.sa_handler = on_timer;
  action.sa_flags = SA_RESTART;
  sigaction(SIGALRM, &action, nullptr);
  action.sa_sigaction = on_access;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGSEGV, &action, &earlier_handler_);
}

Injector::~Injector() {
  if (signalled_injector != this) return;
  signal(SIGALRM, SIG_IGN);
  sigaction(SIGSEGV, &earlier_handler_, nullptr);
  signalled_injector = nullptr;
}

bool Injector::aims_at(Moment moment, int step) const {
  return target_ && moment == fault_.moment &&
         (moment < Moment::kBetweenCalls || step == fault_.step);
}

void Injector::enter(Moment moment, int step) {
  moment_ = moment;
  if (!target_) return;
  if (moment == Moment::kBetweenCalls) {
    // A tripwire that no copy touched, or a slow timer, must not let the program finish.
    const bool missed_copy = fault_.moment == Moment::kInCopy && step == fault_.step + 1;
    if (missed_copy || aims_at(moment, step) || step + 1 == trial_.plan.step_count()) {
      strike(moment);
    }
  } else if (aims_at(moment, step)) {
    if (!trial_.threads) {
      set_timer(fault_.delay);
    } else if (moment != Moment::kInCall) {
      strike(moment);
    }
  }
}

void Injector::leave_call() {
  moment_ = Moment::kBetweenCalls;
  // A timer's handler may read the list, but no timer is set in a trial that has a tripwire.
  if (pages_.empty()) return;
  open_tripwire();
  pages_.clear();
}

void Injector::calls_made(int step) {
  if (trial_.threads && aims_at(Moment::kInCall, step)) strike(Moment::kInCall);
}

void Injector::set_tripwire(int step, absl::Span<const std::byte> input, int parts) {
  if (!aims_at(Moment::kInCopy, step)) return;
  const size_t part_bytes = input.size() / parts;
  const size_t percent = 25 + absl::ToInt64Microseconds(fault_.delay) % 50;
  for (int part = 0; part < parts; ++part) {
    const std::byte* const inside = &input[part * part_bytes + part_bytes * percent / 100];
    const std::byte* const page = inside - reinterpret_cast<uintptr_t>(inside) % page_bytes_;
    if (page >= input.begin() && page + page_bytes_ <= input.end()) {
      pages_.push_back(const_cast<std::byte*>(page));
    }
  }
  for (std::byte* const page : pages_) mprotect(page, page_bytes_, PROT_NONE);
}

void Injector::open_tripwire() const {
  for (std::byte* const page : pages_) mprotect(page, page_bytes_, PROT_READ | PROT_WRITE);
}

void Injector::note_mismatch(SourceLocation where) {
  shared_.place.assign(detail::text(where.file(), ":", where.line()));
  shared_.injected_at = detail::monotonic_now();
  shared_.injected = true;
}

void Injector::strike(Moment moment) {
  if (struck_.exchange(true)) return;
  open_tripwire();
  shared_.moment = moment;
  shared_.injected_at = detail::monotonic_now();
  shared_.injected = true;
  if (fault_.kind == FaultKind::kCut) {
    cut_paths();
  } else if (!trial_.threads) {
    // Aimed at this thread, so that it goes no further before the other threads have stopped.
    raise(fault_.kind == FaultKind::kKill ? SIGKILL : SIGSTOP);
  } else if (fault_.kind != FaultKind::kKill) {
    while (!shared_.resumed.load()) absl::SleepFor(absl::Milliseconds(1));
  }
}

void Injector::cut_paths() const {
  const int near = trial_.hosts[fault_.victim];
  for (int host = 0; host < network_.size(); ++host) {
    if (trial_.cuts(near, host) && !network_.cut(near, host)) shared_.injected = false;
  }
}

void Injector::on_timer(int /*signal*/) {
  const int saved = errno;
  Injector& self = *signalled_injector;
  self.strike(self.moment_);
  errno = saved;
}

void Injector::on_access(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const int saved = errno;
  Injector& self = *signalled_injector;
  const auto* const address = static_cast<const std::byte*>(info->si_addr);
  const auto holds = [&](const std::byte* page) {
    return address >= page && address < page + self.page_bytes_;
  };
  if (std::ranges::any_of(self.pages_, holds) && !self.struck_) {
    self.strike(Moment::kInCopy);
  } else {
    // A real fault, which recurs when the handler returns.
    sigaction(SIGSEGV, &self.earlier_handler_, nullptr);
  }
  errno = saved;
}

}  // namespace funcol::tools::faults
