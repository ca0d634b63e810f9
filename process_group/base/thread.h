#pragma once

#include <absl/functional/any_invocable.h>
#include <absl/status/statusor.h>

#include <thread>

namespace funcol::detail {

// Starts a thread that takes none of the program's signals. `name` has at most 15 characters.
absl::StatusOr<std::thread> start_background_thread(const char* name,
                                                    absl::AnyInvocable<void()> body);

}  // namespace funcol::detail
