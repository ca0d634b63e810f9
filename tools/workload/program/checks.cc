#include "workload/program/checks.h"

#include <algorithm>
#include <numeric>

#include "base/status.h"
#include "workload/float_format.h"
#include "workload/program/fold.h"

namespace funcol::tools {
namespace {

using detail::invalid;
using enum CollectiveTraits::Trait;

bool within(int64_t index, int64_t count) { return index >= 0 && index < count; }

bool arity_fits(const Step& step, const Role& role, const Role& first) {
  const size_t count = role.inputs.size();
  switch (traits_of(step.call).arity) {
    case Arity::kNone:
      return count == 0;
    case Arity::kOne:
      return count == 1;
    case Arity::kOneForEachMember:
      return count == role.members.size();
    case Arity::kSeveral:
      return count > 0 && count == first.inputs.size();
    default:
      return true;
  }
}

absl::Status check_members_named(const Step& step, const Part& part, const Role& role) {
  std::vector<int> places(role.members.size());
  std::iota(places.begin(), places.end(), 0);
  if (!within(step.root, std::ssize(places))) return invalid("the group has no root ", step.root);
  if (step.call == Collective::kPermute &&
      !std::ranges::is_permutation(step.destinations, places)) {
    return invalid("destinations must name every member once");
  }
  const bool sends = traits_of(step.call).arity == Arity::kOneForEachSend;
  if (part.peers.size() != (sends ? part.inputs.size() : 0)) {
    return invalid("peers must have one entry for each tensor that is sent to a single member");
  }
  if (!part.deliveries.empty() && part.deliveries.size() != part.peers.size()) {
    return invalid("deliveries must have one entry for each of the peers, or none");
  }
  if (part.one_at_a_time && step.call != Collective::kSendRecv) {
    return invalid("only send_recv can receive one at a time");
  }
  for (const int peer : part.peers) {
    if (!within(peer, std::ssize(places))) return invalid("the group has no peer ", peer);
    if (step.call == Collective::kSendRecv && peer == role.place) {
      return invalid("only exchange may send to the rank itself");
    }
  }
  return absl::OkStatus();
}

absl::Status check_splits(const Step& step, const Part& part, const Role& role) {
  if (part.splits.empty() != step.parts[role.members[0]].splits.empty()) {
    return invalid("either all members give splits or none does");
  }
  if (part.splits.empty()) return absl::OkStatus();
  if (step.call != Collective::kAllToAllSingle &&
      (part.list == ListForm::kNone || !has(step.call, kSplitsInput) ||
       part.splits != step.parts[role.members[0]].splits)) {
    return invalid(
        "only all_to_all_single has splits, or a list form whose members all agree on them");
  }
  const Shape& shape = role.inputs[0].shape;
  const auto fits = [&](int64_t rows) { return within(rows, shape[0] + 1); };
  if (shape.empty() || part.splits.size() != role.members.size() ||
      !std::ranges::all_of(part.splits, fits) ||
      std::accumulate(part.splits.begin(), part.splits.end(), int64_t{0}) != shape[0]) {
    return invalid("splits ", bracketed(part.splits), " do not cut ", bracketed(shape), " for ",
                   role.members.size(), " members");
  }
  return absl::OkStatus();
}

absl::Status check_premultiplier(const Step& step, const Part& part, const Role& role) {
  if (part.premultiplier.has_value() != step.parts[role.members[0]].premultiplier.has_value()) {
    return invalid("either all members give a premultiplier or none does");
  }
  if (!part.premultiplier || (has(step.call, kReduces) && step.op == ReduceOp::kSum &&
                              std::ranges::all_of(role.inputs, is_inexact, &TensorType::dtype))) {
    return absl::OkStatus();
  }
  return invalid("only a sum of floats or complex numbers has a premultiplier");
}

absl::Status check_list(const Step& step, const Part& part, const Role& role) {
  const bool listed = part.list != ListForm::kNone;
  if (listed && !(step.buffers && has_list_form(step.call))) {
    return invalid("this call has no list form");
  }
  if (step.call == Collective::kAllToAllSingle && !part.splits.empty()) return absl::OkStatus();
  if (listed == (step.parts[role.members[0]].list != ListForm::kNone)) return absl::OkStatus();
  return invalid("either all members take the list form or none does");
}

absl::Status check_any_shape(const Step& step, const Part& part, const Role& role) {
  const bool rooted = has(step.call, kReadsRootOnly);
  if (part.any_shape &&
      (step.buffers || (!rooted && traits_of(step.call).arity != Arity::kOneForEachSend))) {
    return invalid("any_shape is for messages, broadcasts and scatters of tensors");
  }
  if (!rooted || part.any_shape == step.parts[role.members[0]].any_shape) return absl::OkStatus();
  return invalid("either all members of a broadcast or a scatter give any_shape or none does");
}

absl::Status check_buffers(const Step& step, const Part& part) {
  if (part.in_place && !(step.buffers && has(step.call, kInPlace))) {
    return invalid("this call cannot be in place");
  }
  const bool messages = step.buffers && traits_of(step.call).arity == Arity::kOneForEachSend;
  if (part.timeout_from_wait && (!messages || !part.waits())) {
    return invalid("timeout_from_wait is for messages on buffers that are waited for");
  }
  if (!step.buffers) return absl::OkStatus();
  if (!has(step.call, kOnBuffers) || (step.uneven && part.list == ListForm::kNone)) {
    return invalid("this call has no buffer form");
  }
  for (const Input& input : part.inputs) {
    if (input.link || input.shape.size() != 1 || input.has_axis()) {
      return invalid("a buffer must be 1-d and contiguous, and cannot be an earlier result");
    }
    if (input.stored_as) return invalid("a buffer is no tensor, and has no stored_as");
  }
  return absl::OkStatus();
}

// Whether `mine` can meet the first member's input in one call.
bool agrees(const Step& step, bool lengths_may_differ, TensorType mine, const TensorType& first) {
  if (mine.dtype != first.dtype) return false;
  if (step.call == Collective::kAllToAll) return true;
  if (lengths_may_differ) {
    const int dim = front_dim(step, mine.shape.size());
    if (mine.shape.size() != first.shape.size() || !within(dim, std::ssize(mine.shape))) {
      return false;
    }
    mine.shape[dim] = first.shape[dim];
  }
  return mine.shape == first.shape;
}

absl::Status check_types(const Step& step, const Part& part, const Role& role, const Role& first) {
  const Arity arity = traits_of(step.call).arity;
  for (size_t index = 0; index < role.inputs.size(); ++index) {
    const TensorType& mine = role.inputs[index];
    if (mine.meta && (!has(step.call, kReadsRootOnly) || role.place == step.root)) {
      return invalid("input ", index, " is a meta tensor, but its data is read");
    }
    if (step.any_order && part.inputs[index].link && order_matters(mine.dtype, step.op)) {
      return invalid("floats that fold in any order cannot be earlier results");
    }
    if (arity == Arity::kOneForEachMember && mine.dtype != role.inputs[0].dtype) {
      return invalid("the list mixes dtypes");
    }
    if (arity == Arity::kOneForEachSend) continue;
    const TensorType& theirs = first.inputs[index];
    if (!agrees(step, step.uneven || !part.splits.empty(), mine, theirs)) {
      return invalid(mine.dtype, bracketed(mine.shape), " does not go with the first member's ",
                     theirs.dtype, bracketed(theirs.shape));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status check_input(const Input& input) {
  FUNCOL_RETURN_IF_ERROR(checked_count(input.shape).status());
  if (input.has_axis() && !within(input.axis, std::ssize(input.shape))) {
    return invalid("shape ", bracketed(input.shape), " has no axis ", input.axis);
  }
  if (input.layout == Layout::kReversed && input.storage != Storage::kBorrowed) {
    return invalid("only a borrowed tensor can be reversed");
  }
  if (input.stored_as && (input.storage == Storage::kBorrowed ||
                          element_size(*input.stored_as) > element_size(input.dtype))) {
    return invalid("stored_as needs storage that is not borrowed, and a dtype that is no larger");
  }
  if (input.corrupt && !within(*input.corrupt, product(input.stored_shape()))) {
    return invalid("there is no element ", *input.corrupt, " to corrupt");
  }
  return absl::OkStatus();
}

absl::Status check_part(const Step& step, const std::vector<Role>& roles, int rank) {
  const Part& part = step.parts[rank];
  const Role& role = roles[rank];
  const Role& first = roles[role.members[0]];
  if (!arity_fits(step, role, first) || !arity_fits(step, first, first)) {
    return invalid("the group's members do not all pass the number of tensors that the call takes");
  }
  FUNCOL_RETURN_IF_ERROR(check_members_named(step, part, role));
  FUNCOL_RETURN_IF_ERROR(check_splits(step, part, role));
  FUNCOL_RETURN_IF_ERROR(check_premultiplier(step, part, role));
  FUNCOL_RETURN_IF_ERROR(check_list(step, part, role));
  FUNCOL_RETURN_IF_ERROR(check_any_shape(step, part, role));
  FUNCOL_RETURN_IF_ERROR(check_buffers(step, part));
  return check_types(step, part, role, first);
}

}  // namespace funcol::tools
