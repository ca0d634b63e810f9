// How a call, of this layer or the next, enters a group.
#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <vector>

#include "runtime/group_handle.h"
#include "runtime/operation.h"

namespace funcol::detail {

// A call for a group. If `verdict` is an error, that is the outcome at once, and a refusal takes
// the call's place.
struct Request {
  std::unique_ptr<Operation> operation;
  absl::Status verdict = {};
  Route route = {};
  std::unique_ptr<Completion> result = std::make_unique<Completion>();
};

Work submit(const ProcessGroup& group, Request request);

// Queues a stand-in, on the host, for a collective that was refused. The caller has its error
// already, so the stand-in has no outcome that anyone should collect.
void keep_place(const ProcessGroup& group, std::unique_ptr<Operation> stand_in);

// Messages that proceed together, and are refused together. `joined` finishes when they all have.
Work submit_together(const ProcessGroup& group, std::vector<Request> requests,
                     std::unique_ptr<Completion> joined);

// As one of the two above, with a Work for each request.
std::vector<Work> submit_each(const ProcessGroup& group, std::vector<Request> requests);

// Sets up `parent` for the world's GPU, if it has one, and with it `subgroup`, which may be null on
// a rank that joins none. Every rank of `parent` calls, and blocks until all have.
absl::Status prepare_device(const ProcessGroup& parent, std::optional<const Communicator*> subgroup,
                            SourceLocation where);

}  // namespace funcol::detail
