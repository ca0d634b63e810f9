// Passes the unique id through a store that may hold the keys of earlier attempts, cut short at any
// point, as torchrun's does. Nothing tells a rank which attempt it is in, since each agent counts
// restarts for itself. So rank 0 opens a round, and answers only once every other rank has signed
// the round. An answer that a rank accepts was thus written after the rank began, by a live rank 0.
#pragma once

#include "bootstrap/settings.h"
#include "bootstrap/store_all_gather.h"

namespace funcol::detail {

// For rank 0. Waits for the other ranks to sign, and returns the key of the round's answer.
absl::StatusOr<std::string> open_restart_round(Store& store, const Settings& settings,
                                               const Deadline& deadline);
absl::Status answer_restart_round(Store& store, const std::string& key, const ValueOrError& id);

// For the other ranks. Returns the id or error of the first round that takes this rank in.
ValueOrError join_restart_round(Store& store, const Settings& settings, const Deadline& deadline,
                                absl::FunctionRef<ValueOrError()> on_timeout);

}  // namespace funcol::detail
