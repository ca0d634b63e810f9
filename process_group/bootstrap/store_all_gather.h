// How ranks tell each other something through the store, before they have any other connection.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <string>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "bootstrap/settings.h"
#include "funcol/process_group/store.h"

namespace funcol::detail {

// A rank writes either a value or the error that stopped the rank, and a reader gets the same back.
using ValueOrError = absl::StatusOr<std::string>;

absl::Status write_key(Store& store, const std::string& key, const ValueOrError& value);
ValueOrError read_key(Store& store, const std::string& key, absl::Duration timeout,
                      absl::FunctionRef<ValueOrError()> on_timeout);

// The ranks other than `own_rank` whose counter, at `prefix` and the rank, is below `round`.
absl::StatusOr<std::vector<int>> ranks_behind(Store& store, const std::string& prefix, int own_rank,
                                              int size, int64_t round);

// Entries merge up a binary tree and all ranks read the root's, so an all-gather costs each rank
// the same few requests in any world. A timeout names the ranks that are missing.
class StoreAllGather {
 public:
  // `size` is rank 0's, with which `settings` may disagree. No earlier start-up has used `prefix`.
  StoreAllGather(Store& store, const Settings& settings, std::string prefix, int size,
                 const Deadline& deadline)
      : store_(store),
        settings_(settings),
        prefix_(std::move(prefix)),
        size_(size),
        deadline_(deadline) {}

  // All ranks' entries joined in rank order, or any rank's error, after which no call may follow.
  ValueOrError all_gather(const ValueOrError& own);
  // The last call. When it returns on rank 0, no rank needs the store any more.
  absl::Status finish(const absl::Status& own);

  // Passes a value from `root` to whichever ranks ask for `name`.
  absl::Status publish(const std::string& name, const ValueOrError& value);
  ValueOrError receive(const std::string& name, int root);

 private:
  std::string key(int rank) const;
  ValueOrError merge(const ValueOrError& own);
  ValueOrError read(int rank);
  absl::Status find_absent();
  absl::Status blame_root(const absl::Status& status) const;

  Store& store_;
  const Settings& settings_;
  std::string prefix_;
  int size_;
  Deadline deadline_;
  int round_ = 0;
};

}  // namespace funcol::detail
