#pragma once

namespace funcol::tools {

// From now on, SIGINT and SIGTERM are only noted. A signal that comes more than a second after the
// first signal ends the process.
void catch_interruptions();

// For a process that has acted on `signal` and has only its report left: the signal does nothing
// for the next second, and ends the process after that.
void ignore_repeats_of(int signal);

// The signal that was noted, or 0.
int interruption();

// Whether the work in hand has had its 3 seconds since the signal. Launchers and schedulers soon
// follow with SIGKILL, and the report has to be out by then.
bool interruption_overdue();

}  // namespace funcol::tools
