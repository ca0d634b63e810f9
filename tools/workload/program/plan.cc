#include "workload/program/plan.h"

#include <algorithm>
#include <memory>

#include "base/status.h"
#include "workload/program/arrivals.h"
#include "workload/program/checks.h"

namespace funcol::tools {
namespace {

using detail::invalid;
using detail::text;
using detail::with_context;

// An empty tensor counts as one slice, since an expanded or stepped input may store a slice.
int64_t room_for(const TensorType& type) {
  int64_t bytes = element_size(type.dtype);
  for (const int64_t length : type.shape) bytes *= std::max<int64_t>(length, 1);
  return std::min(bytes, kMaxProgramBytes + 1);
}

// The lengths that reach `rank` from each member, where they may differ.
std::vector<int64_t> arriving_lengths(const Step& step, const std::vector<Role>& roles, int rank) {
  std::vector<int64_t> lengths;
  for (const int member : roles[rank].members) {
    const std::vector<int64_t>& splits = step.parts[member].splits;
    if (!splits.empty()) {
      lengths.push_back(splits[roles[rank].place]);
    } else if (step.uneven) {
      const Shape& shape = roles[member].inputs[0].shape;
      lengths.push_back(shape[front_dim(step, shape.size())]);
    }
  }
  return lengths;
}

}  // namespace

absl::StatusOr<Plan> Plan::of(const Program& program) {
  Plan plan(program.mesh);
  for (const Step& step : program.steps) {
    const absl::Status status = plan.add(step);
    if (!status.ok()) return with_context(status, text("step ", plan.step_count()));
  }
  return plan;
}

absl::Status Plan::add(const Step& step, int64_t max_bytes) {
  FUNCOL_ASSIGN_OR_RETURN(std::vector<Role> roles, roles_in(step));
  int64_t bytes = 0;
  int64_t tensors = 0;
  for (int rank = 0; rank < std::ssize(roles); ++rank) {
    Role& role = roles[rank];
    FUNCOL_ASSIGN_OR_RETURN(role.results, recipes_for(step, roles, rank));
    for (const TensorType& input : role.inputs) bytes += room_for(input);
    for (const Recipe& result : role.results) bytes += room_for(result.type);
    for (const Arrival& one : role.arrivals) bytes += one.delivery.room ? room_for(one.room()) : 0;
    tensors += std::ssize(role.inputs) + std::ssize(role.results);
    if (bytes > std::min(max_bytes, kMaxProgramBytes - bytes_)) {
      return invalid("the inputs and results exceed the limit of ", max_bytes >> 20, " MiB");
    }
    if (tensors > kMaxProgramTensors - tensors_) {
      return invalid("the inputs and results exceed the limit of ", kMaxProgramTensors, " tensors");
    }
  }
  for (int rank = 0; rank < std::ssize(roles); ++rank) {
    for (const Arrival& one : roles[rank].arrivals) {
      if (one.delivery.any_rank) taken_tags_.emplace(rank, one.delivery.tag);
    }
  }
  bytes_ += bytes;
  tensors_ += tensors;
  program_.steps.push_back(step);
  roles_.push_back(std::move(roles));
  return absl::OkStatus();
}

CallArguments Plan::arguments(int step_index, int rank, DeviceStream device_stream) const {
  const Step& step = program_.steps[step_index];
  const Part& part = step.parts[rank];
  const Role& own = role(step_index, rank);
  CallArguments arguments = {
      .op = step.op,
      .reproducible = !step.any_order,
      .dim = step.dim,
      .root = step.root,
      .uneven = step.uneven,
      .destinations = step.call == Collective::kPermute ? step.destinations : part.peers,
      .one_at_a_time = part.one_at_a_time,
      .input_splits = part.splits,
      .device_stream = device_stream,
      .check_first = part.check_first,
      .same_stream = part.same_stream,
      .premultiplier = part.premultiplier,
      .timeout_from_wait = part.timeout_from_wait,
      .shape_from_root = part.any_shape};
  if (part.sizes_given || step.buffers) {
    arguments.output_splits = arriving_lengths(step, roles_[step_index], rank);
  }
  for (const Recipe& result : own.results) {
    if (part.sizes_given) arguments.output_shapes.push_back(result.type.shape);
  }
  for (const Delivery& delivery : part.deliveries) arguments.tags.push_back(delivery.tag);
  for (const auto& [sender, input, type, delivery] : own.arrivals) {
    const bool plain = step.parts[own.members[sender]].deliveries.empty();
    arguments.recvs.push_back({.shape = type.shape,
                               .dtype = type.dtype,
                               .source = delivery.any_rank ? kAnyRank : sender,
                               .device = device_stream.device,
                               .tag = delivery.tag,
                               .envelope = plain ? nullptr : std::make_shared<Envelope>(),
                               .any_shape = part.any_shape});
  }
  return arguments;
}

absl::StatusOr<TensorType> Plan::type_of(const Input& input, int rank) const {
  if (!input.link) {
    FUNCOL_RETURN_IF_ERROR(check_input(input));
    return TensorType{input.dtype, input.shape, input.storage == Storage::kMeta};
  }
  const auto [step, result] = *input.link;
  if (step < 0 || step >= step_count() || program_.steps[step].buffers || result < 0 ||
      result >= std::ssize(role(step, rank).results)) {
    return invalid("there is no earlier step ", step, " with a future of result ", result);
  }
  return role(step, rank).results[result].type;
}

absl::StatusOr<Role> Plan::role_without_results(const Step& step, int rank) const {
  Role role;
  FUNCOL_ASSIGN_OR_RETURN(role.members, members_of(program_.mesh, step, rank));
  role.place = index_of(role.members, rank);
  for (const Input& input : step.parts[rank].inputs) {
    FUNCOL_ASSIGN_OR_RETURN(role.inputs.emplace_back(), type_of(input, rank));
  }
  return role;
}

absl::StatusOr<std::vector<Role>> Plan::roles_in(const Step& step) const {
  const int size = program_.mesh.size();
  if (std::ssize(step.parts) != size) {
    return invalid("it has ", step.parts.size(), " ranks, but the mesh has ", size);
  }
  std::vector<Role> roles;
  for (int rank = 0; rank < size; ++rank) {
    absl::StatusOr<Role> role = role_without_results(step, rank);
    if (!role.ok()) return with_context(role.status(), text("rank ", rank));
    roles.push_back(*std::move(role));
  }
  for (int rank = 0; rank < size; ++rank) {
    FUNCOL_RETURN_IF_ERROR(with_context(check_part(step, roles, rank), text("rank ", rank)));
  }
  for (int rank = 0; rank < size; ++rank) {
    roles[rank].arrivals = arrivals_at(step, roles, rank);
    absl::Status status = check_receives(step, step.parts[rank], roles[rank]);
    status.Update(check_tags_are_free(roles[rank], rank));
    if (!status.ok()) return with_context(status, text("rank ", rank));
  }
  return roles;
}

absl::Status Plan::check_tags_are_free(const Role& role, int rank) const {
  for (const Arrival& one : role.arrivals) {
    if (!taken_tags_.contains({rank, one.delivery.tag})) continue;
    return invalid("an earlier step receives tag ", one.delivery.tag, " from any rank");
  }
  return absl::OkStatus();
}

}  // namespace funcol::tools
