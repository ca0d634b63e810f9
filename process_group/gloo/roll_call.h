#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <utility>

#include "base/deadline.h"
#include "funcol/process_group/store.h"

namespace funcol::detail::net {

// Rounds in which all ranks tell each other something through the store. Entries merge up a binary
// tree and all read the root's, so a round costs each rank the same few requests in any world.
class RollCall {
 public:
  RollCall(Store& store, std::string prefix, int rank, int size, const Deadline& deadline)
      : store_(store), prefix_(std::move(prefix)), rank_(rank), size_(size), deadline_(deadline) {}

  // All ranks' entries joined in rank order, or the failure of one of them, which ends the rounds.
  absl::StatusOr<std::string> share(const absl::StatusOr<std::string>& own);
  // The last round. When it returns on rank 0, no rank needs the store any more.
  absl::Status sign_off(const absl::Status& own);

 private:
  std::string key(int rank) const;
  absl::StatusOr<std::string> merge(const absl::StatusOr<std::string>& own);
  absl::Status check_in();
  absl::StatusOr<std::string> read(int rank);
  absl::Status write(int rank, const absl::StatusOr<std::string>& outcome);
  absl::Status find_absent();

  Store& store_;
  std::string prefix_;
  int rank_;
  int size_;
  Deadline deadline_;
  int round_ = 0;
};

}  // namespace funcol::detail::net
