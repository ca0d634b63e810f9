// How ranks tell each other something through the store, before they have any other connection.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/deadline.h"
#include "base/lists.h"
#include "funcol/process_group/store.h"

namespace funcol::detail {

// A rank writes either a value or the error that stopped the rank, and a reader gets the same back.
using ValueOrError = absl::StatusOr<std::string>;

// Is asked now and then during a wait, and ends the wait with any error that it gives. May be null.
using Interruption = std::function<absl::Status()>;

absl::Status write_key(Store& store, const std::string& key, const ValueOrError& value);
ValueOrError read_key(Store& store, const std::string& key, absl::Duration timeout,
                      absl::FunctionRef<ValueOrError()> on_timeout,
                      const Interruption& interruption = {});

// The ranks other than `own_rank` whose counter, at `prefix` and the rank, is below `round`.
absl::StatusOr<std::vector<int>> ranks_behind(Store& store, const std::string& prefix, int own_rank,
                                              int size, int64_t round);

// Entries merge up a binary tree and all ranks read the root's, so an all-gather costs each rank
// the same few requests in any world. A timeout names the ranks that are missing.
class StoreAllGather {
 public:
  // Who takes part: a job's ranks, or the launchers of its nodes.
  struct Members {
    // Begins every key. No earlier start-up has used the same prefix.
    std::string prefix;
    int rank;
    int size;
    // Whether an error blames a lost store on rank 0.
    bool root_serves_store = false;
    // How an error names the members that are missing, and what it advises if they never came.
    std::function<std::string(absl::Span<const int>)> name = name_ranks;
    std::string advice = {};
    Interruption interruption = {};
  };

  StoreAllGather(Store& store, Members members, const Deadline& deadline)
      : store_(store), members_(std::move(members)), deadline_(deadline) {}

  // All ranks' entries joined in rank order, or any rank's error, after which no call may follow.
  ValueOrError all_gather(const ValueOrError& own);
  // The last call. When it returns on rank 0, no rank needs the store any more.
  absl::Status finish(const absl::Status& own);

  // Passes a value from `root` to whichever ranks ask for `name`.
  absl::Status publish(const std::string& name, const ValueOrError& value);
  ValueOrError receive(const std::string& name, int root);

  // Erases this rank's share of the keys of an exchange that no rank is in any more. It had at most
  // `calls` calls of `all_gather` and `finish`, and `names` are this rank's share of those
  // published.
  absl::Status erase_keys(int calls, std::vector<std::string> names);

 private:
  std::string key(const std::string& name) const { return members_.prefix + name; }
  std::string entry_key(int rank) const;
  ValueOrError merge(const ValueOrError& own);
  ValueOrError read(int rank);
  absl::Status find_absent();
  absl::Status blame_root(const absl::Status& status) const;

  Store& store_;
  Members members_;
  Deadline deadline_;
  int round_ = 0;
};

}  // namespace funcol::detail
