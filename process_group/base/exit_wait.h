// A wait at exit that must come before every other exit handler's teardown. Handlers run latest
// first, so the wait is registered again after each, and may run several times.
#pragma once

namespace funcol::detail {

using ExitWait = void (*)(int exit_status);

// A process has only one.
void set_exit_wait(ExitWait wait);
// Puts the wait, if there is one, ahead of the handlers that have been registered so far.
void renew_exit_wait();

}  // namespace funcol::detail
