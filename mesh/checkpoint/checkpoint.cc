// Opening a checkpoint, and loading its tensors.
#include "funcol/mesh/checkpoint.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "access.h"
#include "base/checks.h"
#include "checkpoint/checksum.h"
#include "checkpoint/discovery.h"
#include "checkpoint/exchange.h"
#include "checkpoint/file.h"
#include "checkpoint/message.h"
#include "checkpoint/shard_reader.h"
#include "layout_state.h"
#include "mesh_call.h"
#include "ops/background_call.h"

namespace funcol {

struct Checkpoint::State {
  using Listing = detail::checkpoint::Listing;

  // Every rank of the group calls.
  static absl::StatusOr<std::shared_ptr<State>> open(const absl::StatusOr<std::string>& path,
                                                     const detail::checkpoint::Exchange& exchange);
  static absl::StatusOr<std::shared_ptr<State>> create(const std::string& path,
                                                       const Listing& listing);
  State(std::string opened, std::string folder, detail::checkpoint::Index index)
      : path(std::move(opened)), reader(std::move(folder), std::move(index)) {}

  // This rank's part of a load, with no communication. No placement is a Partial.
  absl::StatusOr<DTensor> read(const std::string& name, const Tensor& saved, const DeviceMesh& mesh,
                               Placements placements, const CheckpointLoadOptions& options);

  const std::string path;
  // Equal for the ranks that opened the same state.
  uint64_t identity = 0;
  detail::checkpoint::GenerationLock lock;
  std::mutex reader_mutex;
  detail::checkpoint::ShardReader reader;
};

absl::StatusOr<std::shared_ptr<Checkpoint::State>> Checkpoint::State::open(
    const absl::StatusOr<std::string>& path, const detail::checkpoint::Exchange& exchange) {
  using namespace detail::checkpoint;
  // Held until every rank has a lock of its own.
  GenerationLock lock;
  std::string message;
  if (exchange.is_root()) {
    message = encode<Listing>(path.ok() ? discover(*path, lock) : path.status());
  }
  FUNCOL_ASSIGN_OR_RETURN(message, exchange.broadcast(std::move(message)));
  const absl::StatusOr<Listing> listing = decode<Listing>(message);
  if (!path.ok() || !listing.ok()) {
    // A rank whose own path is bad, or holds a checkpoint, must not let the job start from nothing.
    absl::Status own = path.status();
    if (own.ok() && !exchange.is_root() && absl::IsNotFound(listing.status()) &&
        discover(*path, lock).ok()) {
      own = absl::FailedPreconditionError(
          detail::text(detail::quote_name(*path),
                       " holds a checkpoint that the group's first rank does not see"));
    }
    FUNCOL_RETURN_IF_ERROR(exchange.agree(own));
    return listing.status();
  }
  absl::StatusOr<std::shared_ptr<State>> state = create(*path, *listing);
  FUNCOL_RETURN_IF_ERROR(exchange.agree(state.status()));
  (*state)->identity = checksum_of(message);
  return state;
}

absl::StatusOr<std::shared_ptr<Checkpoint::State>> Checkpoint::State::create(
    const std::string& path, const Listing& listing) {
  using namespace detail::checkpoint;
  if (!listing.file_name.empty() && listing.file_name != name_of(path)) {
    return absl::FailedPreconditionError(detail::text("it opens ", detail::quote_name(path),
                                                      ", but the group's first rank opens ",
                                                      detail::quote_name(listing.file_name)));
  }
  const std::string folder = listing.file_name.empty() ? path : parent_of(path);
  FUNCOL_ASSIGN_OR_RETURN(Index index, index_of(listing, folder));
  auto state = std::make_shared<State>(path, folder, std::move(index));
  const std::string& generation = state->reader.index().generation;
  if (generation.empty()) {
    FUNCOL_RETURN_IF_ERROR(state->reader.stamp_files());
  } else {
    FUNCOL_RETURN_IF_ERROR(check_shared(join_path(folder, generation), "the group's first rank"));
    FUNCOL_ASSIGN_OR_RETURN(state->lock, lock_generation(folder, generation));
  }
  return state;
}

absl::StatusOr<DTensor> Checkpoint::State::read(const std::string& name, const Tensor& saved,
                                                const DeviceMesh& mesh, Placements placements,
                                                const CheckpointLoadOptions& options) {
  using namespace detail;
  const DType dtype = options.dtype.value_or(saved.dtype());
  if (dtype != saved.dtype()) FUNCOL_RETURN_IF_ERROR(check_cast(saved.dtype(), dtype));
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, Layout::create(mesh, placements, saved.shape()));
  if (!mesh.contains_this_rank()) {
    return DTensorAccess::outside(mesh, layout, dtype, options.device);
  }
  const LayoutState& state = state_of(layout);
  const Region region = state.geometry.region_at(state.cuts, *mesh.coordinate());
  FUNCOL_ASSIGN_OR_RETURN(Tensor local,
                          Tensor::empty(shape_of(region), dtype, {options.device, options.stream}));
  commit_large(*state_of(local).memory);
  const std::lock_guard reading(reader_mutex);
  FUNCOL_RETURN_IF_ERROR(reader.read(name, region, state_of(local), options.stream));
  return DTensorAccess::make(std::move(local), mesh, layout);
}

Checkpoint::Checkpoint(std::shared_ptr<State> state) : state_(std::move(state)) {}

absl::StatusOr<Checkpoint> Checkpoint::open(std::string_view path, const ProcessGroup& group,
                                            const CheckpointOpenOptions& options,
                                            SourceLocation where) {
  const detail::Call call(detail::CallName("Checkpoint::open"), BufferOptions{options.timeout},
                          where);
  const absl::StatusOr<std::string> resolved = detail::checkpoint::absolute_path(path);
  if (resolved.ok()) detail::await_background_calls(group, *resolved);
  FUNCOL_ASSIGN_OR_RETURN(std::shared_ptr<State> state, State::open(resolved, {group, call}));
  return Checkpoint(std::move(state));
}

std::vector<std::string> Checkpoint::names() const {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : state_->reader.index().tensors) names.push_back(name);
  return names;
}

absl::StatusOr<Tensor> Checkpoint::meta_tensor(std::string_view name) const {
  using namespace detail;
  const checkpoint::Index& index = state_->reader.index();
  const auto found = index.tensors.find(name);
  if (found == index.tensors.end()) {
    return invalid(quote_name(state_->path), " has no tensor ", quote_name(std::string(name)));
  }
  const auto& [known_name, tensor] = *found;
  const std::optional<DType> dtype = checkpoint::dtype_named(tensor.dtype);
  const absl::StatusOr<Tensor> meta =
      dtype ? Tensor::meta(index.shardings[tensor.sharding].grid.shape(), *dtype)
            : absl::UnimplementedError(text("funcol lacks its dtype, ", quote(tensor.dtype)));
  if (meta.ok()) return meta;
  return with_context(
      meta.status(), text("the tensor ", quote_name(known_name), " in ", quote_name(state_->path)));
}

const std::map<std::string, std::string>& Checkpoint::metadata() const {
  return state_->reader.index().metadata;
}

absl::StatusOr<DTensor> Checkpoint::load(std::string_view name, const DeviceMesh& mesh,
                                         Placements placements,
                                         const CheckpointLoadOptions& options,
                                         SourceLocation where) const {
  using namespace detail;
  const Call call(CallName("Checkpoint::load"), BufferOptions{options.timeout}, where);
  MeshCall(call).enter(mesh);
  // A Partial is read as a replica, which `redistribute` then divides.
  std::vector<Placement> stored(placements.begin(), placements.end());
  std::ranges::replace_if(stored, &Placement::is_partial, Placement());
  const absl::StatusOr<Tensor> saved = meta_tensor(name);
  absl::StatusOr<DTensor> tensor =
      saved.ok() ? state_->read(std::string(name), *saved, mesh, stored, options) : saved.status();
  if (saved.ok() && !tensor.ok()) {
    tensor = with_context(tensor.status(), text("the tensor ", quote_name(std::string(name))));
  }
  if (!tensor.ok()) tensor = refuse(call, tensor.status());

  if (mesh.contains_this_rank()) {
    const DType dtype = options.dtype.value_or(saved.ok() ? saved->dtype() : DType::kFloat32);
    std::string arguments = text(quote_name(std::string(name)), " of checkpoint ",
                                 checkpoint::to_hex(state_->identity), " as ", dtype);
    // A layout counts every dim from the start, so that equal placements read the same.
    const absl::StatusOr<Layout> layout =
        saved.ok() ? Layout::create(mesh, placements, saved->shape()) : saved.status();
    if (layout.ok()) arguments += text(" ", state_of(*layout).describe_placements());
    FUNCOL_ASSIGN_OR_RETURN(const ProcessGroup group, mesh.group(mesh.names()));
    FUNCOL_RETURN_IF_ERROR(checkpoint::Exchange(group, call).agree(tensor.status(), arguments));
  }
  if (!tensor.ok() || std::ranges::equal(stored, placements)) return tensor;
  return redistribute(std::move(tensor), placements, {options.timeout, options.stream}, where)
      .wait();
}

}  // namespace funcol
