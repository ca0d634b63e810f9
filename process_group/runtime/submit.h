// How an operation enters its group's queue.
#pragma once

#include <absl/status/status.h>

#include <memory>
#include <optional>
#include <vector>

#include "runtime/group_handle.h"
#include "runtime/operation.h"

namespace funcol::detail {

Work submit(const ProcessGroup& group, Request request);

// Queues a refusal whose caller already has the error, so that there is no outcome to collect.
void submit_refusal(const ProcessGroup& group, std::unique_ptr<Refusal> refusal);

// Messages that proceed together, and are refused together. `joined` finishes when they all have.
Work submit_together(const ProcessGroup& group, std::vector<Request> requests,
                     std::unique_ptr<Completion> joined);

// As `submit` for one request and `submit_together` for several, with a Work for each request.
std::vector<Work> submit_each(const ProcessGroup& group, std::vector<Request> requests);

// Sets up `parent` for the world's GPU, if it has one, and with it `subgroup`, which may be null on
// a rank that joins none. Every rank of `parent` calls, and blocks until all have.
absl::Status prepare_device(const ProcessGroup& parent, std::optional<const Communicator*> subgroup,
                            SourceLocation where);

}  // namespace funcol::detail
