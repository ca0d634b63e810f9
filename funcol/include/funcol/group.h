#pragma once

#include <absl/status/statusor.h>

#include <concepts>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "funcol/process_group/process_group.h"

namespace funcol {

// Anything whose group(dim) gives a ProcessGroup, or a StatusOr of one.
template <class Source, class Dim>
concept GroupSource = requires(const Source& source, const Dim& dim) {
  { source.group(dim) } -> std::convertible_to<absl::StatusOr<ProcessGroup>>;
};

// The ranks of a call: a ProcessGroup, {mesh, "tp"}, {mesh, 0} or {mesh, {"dp", "tp"}}. A dim that
// does not exist makes the call fail at once.
class Group {
 public:
  Group(const ProcessGroup& group) : group_(group) {}

  template <class Dim, GroupSource<Dim> Source>
  Group(const Source& source, const Dim& dim) : group_(source.group(dim)) {}

  template <GroupSource<std::initializer_list<std::string_view>> Source>
  Group(const Source& source, std::initializer_list<std::string_view> dims)
      : group_(source.group(dims)) {}

  // The group, or why there is none.
  const absl::StatusOr<ProcessGroup>& process_group() const { return group_; }

 private:
  absl::StatusOr<ProcessGroup> group_;
};

}  // namespace funcol
