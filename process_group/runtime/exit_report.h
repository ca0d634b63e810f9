// What a process says as it exits about calls whose outcome nobody has collected. A program that
// calls `exit`, or leaks a group, destroys neither its futures nor its groups.
#pragma once

#include <memory>

namespace funcol::detail {

class Engine;

void report_at_exit(const std::shared_ptr<Engine>& engine);

}  // namespace funcol::detail
