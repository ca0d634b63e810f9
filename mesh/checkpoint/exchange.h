#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "base/call.h"
#include "funcol/process_group/process_group.h"

namespace funcol::detail::checkpoint {

// Blocking collectives on bytes of any length, whose root is rank 0. An error of a file travels in
// them as data, so that it reaches every rank and fails no group.
class Exchange {
 public:
  Exchange(const ProcessGroup& group, const Call& call);

  const ProcessGroup& group() const { return group_; }
  // In a dry run every rank is its own root.
  bool is_root() const { return alone_ || group_.rank() == 0; }

  // Empty off the root.
  absl::StatusOr<std::vector<std::string>> gather(const std::string& message) const;
  // The arguments of the next two count only on the root.
  absl::StatusOr<std::string> scatter(const std::vector<std::string>& messages) const;
  absl::StatusOr<std::string> broadcast(std::string message) const;
  // The error of the lowest rank that has one, on every rank. If the ranks' `arguments` differ, the
  // group fails.
  absl::Status agree(const absl::Status& outcome, const std::string& arguments = {}) const;

  // `error`, as the error of that rank of the group.
  absl::Status on_rank(int rank, const absl::Status& error) const;

 private:
  absl::StatusOr<std::vector<int64_t>> all_lengths(const std::string& message,
                                                   const std::string& arguments) const;
  absl::Status broadcast_from(int root, int64_t length, std::string& message) const;

  const ProcessGroup& group_;
  Call call_;
  BufferOptions options_;
  bool alone_;
};

}  // namespace funcol::detail::checkpoint
