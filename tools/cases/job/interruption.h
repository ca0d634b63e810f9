#pragma once

namespace funcol::tools {

// From now on, the first SIGINT and the first SIGTERM are only noted. A second ends the process.
void catch_interruptions();

// The signal that was noted, or 0.
int interruption();

}  // namespace funcol::tools
