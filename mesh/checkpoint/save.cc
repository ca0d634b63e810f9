// A save has four steps. The ranks tell rank 0 what they hold; rank 0 makes a generation and tells
// each rank what to write; the ranks write, sync and report; rank 0 commits and tells them.
#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "access.h"
#include "base/checks.h"
#include "base/hash.h"
#include "base/utf8.h"
#include "checkpoint/exchange.h"
#include "checkpoint/file.h"
#include "checkpoint/generation.h"
#include "checkpoint/message.h"
#include "checkpoint/save_plan.h"
#include "checkpoint/shard_writer.h"
#include "funcol/mesh/checkpoint.h"
#include "layout_state.h"
#include "ops/background_call.h"
#include "ops/composite.h"
#include "redistribution.h"

namespace funcol {
namespace detail::checkpoint {
namespace {

// What a rank saves. It shares the caller's storage, which copy-on-write keeps unchanged.
struct Snapshot {
  RankHoldings held;
  // For each holding.
  std::vector<Future<Tensor>> pieces;
  ShardWriter writer;
};

struct RankReport {
  static auto fields(auto& self) { return std::tie(self.file_bytes, self.headers, self.compared); }

  // For each of RankPlan::files, its size and its header's checksum.
  std::vector<int64_t> file_bytes;
  std::vector<uint64_t> headers;
  std::vector<uint64_t> compared;
};

absl::Status check_utf8(std::string_view words) {
  for (size_t at = 0, length = 0; at < words.size(); at += length) {
    length = character_length(words.substr(at));
    if (length == 0) return invalid(quote(words), " is not UTF-8, which JSON needs");
  }
  return absl::OkStatus();
}

absl::Status check_savable(const std::string& name, const DTensor& tensor) {
  FUNCOL_RETURN_IF_ERROR(check_utf8(name));
  if (name == kMetadataKey) return invalid("safetensors reserves that name");
  if (safetensors_name(tensor.dtype()).empty()) {
    return invalid("safetensors has no ", tensor.dtype(), "; save a view of it as floats");
  }
  if (tensor.wrapper() != nullptr) {
    return invalid("a file cannot hold its wrapper; save `unwrapped()`, and wrap what you load");
  }
  const bool has_elements = tensor.mesh().contains_this_rank() && tensor.to_local().numel() > 0;
  return has_elements ? check_has_data(state_of(tensor.to_local())) : absl::OkStatus();
}

absl::Status add_to_snapshot(const std::string& name, const DTensor& tensor, Stream stream,
                             const Call& call, Snapshot& snapshot) {
  std::vector<Placement> placements(tensor.placements().begin(), tensor.placements().end());
  std::ranges::replace_if(placements, &Placement::is_partial, Placement());
  FUNCOL_ASSIGN_OR_RETURN(const Layout layout, tensor.layout().with_placements(placements));
  // Before any check, so that a rank with a bad argument leaves no other waiting in the reduction.
  snapshot.pieces.push_back(layout == tensor.layout()
                                ? Future<Tensor>(tensor.to_local())
                                : reduce_for(call, name, tensor, placements, stream));
  FUNCOL_RETURN_IF_ERROR(check_savable(name, tensor));

  Holding& holding = snapshot.held.holdings.emplace_back();
  holding.name = name;
  holding.dtype = tensor.dtype();
  holding.shape.assign(tensor.shape().begin(), tensor.shape().end());
  const DeviceMesh& mesh = tensor.mesh();
  const absl::Span<const int> world_ranks = MeshAccess::parent(mesh).world_ranks();
  Hash ranks;
  for (const int rank : mesh.ranks()) ranks.add(world_ranks[rank]);
  holding.mesh = ranks.value();
  holding.has_region = mesh.contains_this_rank();
  if (!holding.has_region) return absl::OkStatus();
  const LayoutState& state = state_of(layout);
  holding.region = state.geometry.region_at(state.cuts, *mesh.coordinate());
  return snapshot.writer.follow(tensor.device(), stream);
}

// In the save's group, and in those of the tensors' meshes.
std::vector<PlaceInGroup> places_of_save(const StateDict& tensors, const ProcessGroup& group) {
  std::vector<ProcessGroup> groups = {group};
  std::set<const GroupCache*> seen;
  for (const auto& [name, tensor] : tensors) {
    GroupCache& cache = MeshAccess::cache(tensor.mesh());
    if (seen.insert(&cache).second) std::ranges::move(cache.groups(), std::back_inserter(groups));
  }
  std::vector<PlaceInGroup> places;
  for (const ProcessGroup& each : groups) {
    const auto [key, calls] = place_in_order(each);
    places.push_back({key, std::string(each.name()), calls});
  }
  return places;
}

absl::StatusOr<Snapshot> take_snapshot(const StateDict& tensors,
                                       const CheckpointSaveOptions& options, const Call& call,
                                       const ProcessGroup& group) {
  Snapshot snapshot{.held = {group.world_ranks()[group.rank()],
                             {},
                             options.metadata,
                             places_of_save(tensors, group)},
                    .pieces = {},
                    .writer = {}};
  absl::Status verdict = check_timeout(options.timeout);
  for (const auto& [key, value] : options.metadata) {
    verdict.Update(check_utf8(key));
    verdict.Update(check_utf8(value));
  }
  for (const auto& [name, tensor] : tensors) {
    const absl::Status added = add_to_snapshot(name, tensor, options.stream, call, snapshot);
    if (!added.ok()) verdict.Update(with_context(added, text("the tensor ", quote_name(name))));
  }
  FUNCOL_RETURN_IF_ERROR(verdict);
  return snapshot;
}

absl::StatusOr<RankReport> write_rank(const std::string& folder, int rank, const RankPlan& plan,
                                      Snapshot snapshot) {
  const std::string generation = join_path(folder, plan.generation);
  FUNCOL_RETURN_IF_ERROR(check_shared(generation, "the group's first rank"));
  // Without it, the sweep after a failure could miss a file that this rank is about to create.
  FUNCOL_ASSIGN_OR_RETURN(const GenerationLock lock, lock_generation(folder, plan.generation));
  if (lock == nullptr) return absl::UnavailableError(text(quote_name(generation), " was removed"));
  std::vector<Tensor> pieces;
  for (Future<Tensor>& piece : snapshot.pieces) {
    FUNCOL_ASSIGN_OR_RETURN(pieces.emplace_back(), std::move(piece).wait());
  }
  const auto shard_of = [&](const HeldBox& held) {
    const Holding& holding = snapshot.held.holdings[held.holding];
    const Box local = volume(held.box) == 0
                          ? held.box
                          : overlaps(holding.region, region_of(held.box)).front().in_left;
    return HeldShard{holding.name, pieces[held.holding], local, held.box};
  };
  RankReport report;
  for (const HeldBox& copy : plan.compared) {
    FUNCOL_ASSIGN_OR_RETURN(report.compared.emplace_back(),
                            snapshot.writer.checksum(shard_of(copy)));
  }
  std::vector<std::vector<HeldShard>> files(plan.files.size());
  for (size_t part = 0; part < files.size(); ++part) {
    for (const HeldBox& piece : plan.files[part]) files[part].push_back(shard_of(piece));
  }
  pieces.clear();
  for (int part = 0; part < std::ssize(files); ++part) {
    const std::string path = join_path(generation, data_file_name(rank, part));
    FUNCOL_ASSIGN_OR_RETURN(const IndexedFile file,
                            snapshot.writer.write(path, std::move(files[part])));
    report.file_bytes.push_back(file.bytes);
    report.headers.push_back(file.header_checksum);
  }
  return report;
}

// Rank 0's part. Destroying it removes the generations that the save leaves unused.
class Coordinator {
 public:
  Coordinator(const Exchange& exchange, std::string folder)
      : exchange_(exchange), folder_(std::move(folder)) {}
  Coordinator(const Coordinator&) = delete;
  Coordinator& operator=(const Coordinator&) = delete;
  ~Coordinator() {
    if (std::exchange(generation_.lock, nullptr) == nullptr) return;
    try {
      remove_generations(folder_, committed_ ? Sweep::kAllButCurrent : Sweep::kUncommitted);
    } catch (const std::exception&) {
      return;  // Out of memory, and the next save sweeps again.
    }
  }

  // From each rank's RankHoldings to each rank's RankPlan.
  std::vector<std::string> plan(const std::vector<std::string>& messages) {
    const absl::Status planned = make_plan(messages);
    std::vector<std::string> replies;
    replies.reserve(messages.size());
    for (size_t rank = 0; rank < messages.size(); ++rank) {
      replies.push_back(planned.ok() ? encode<RankPlan>(plan_.ranks[rank])
                                     : encode<RankPlan>(planned));
    }
    return replies;
  }

  // Takes each rank's RankReport.
  absl::Status commit(const std::vector<std::string>& messages) {
    FUNCOL_ASSIGN_OR_RETURN(const auto reports, decode_all<RankReport>(messages));
    FUNCOL_RETURN_IF_ERROR(compare_copies(reports));
    Index& index = plan_.index;
    index.generation = generation_.name;
    for (size_t file = 0; file < index.files.size(); ++file) {
      const auto [rank, part] = plan_.files[file];
      index.files[file] = {join_path(index.generation, data_file_name(rank, part)),
                           reports[rank].file_bytes[part], reports[rank].headers[part]};
      FUNCOL_RETURN_IF_ERROR(
          check_shared(join_path(folder_, index.files[file].name), "another rank"));
    }
    const std::string source = format_index(index);
    FUNCOL_RETURN_IF_ERROR(with_context(parse_index(source).status(), "the index"));
    FUNCOL_RETURN_IF_ERROR(commit_generation(folder_, index.generation, source));
    committed_ = true;
    return absl::OkStatus();
  }

 private:
  template <class T>
  absl::StatusOr<std::vector<T>> decode_all(const std::vector<std::string>& messages) const {
    std::vector<T> values;
    for (int rank = 0; rank < std::ssize(messages); ++rank) {
      absl::StatusOr<T> value = decode<T>(messages[rank]);
      FUNCOL_RETURN_IF_ERROR(exchange_.on_rank(rank, value.status()));
      values.push_back(*std::move(value));
    }
    return values;
  }

  absl::Status make_plan(const std::vector<std::string>& messages) {
    FUNCOL_ASSIGN_OR_RETURN(held_, decode_all<RankHoldings>(messages));
    FUNCOL_ASSIGN_OR_RETURN(plan_, plan_save(held_));
    FUNCOL_ASSIGN_OR_RETURN(generation_, create_generation(folder_));
    for (RankPlan& rank : plan_.ranks) rank.generation = generation_.name;
    return absl::OkStatus();
  }

  absl::Status compare_copies(const std::vector<RankReport>& reports) const {
    for (const auto& [one, other] : plan_.comparisons) {
      const auto [rank, place] = one;
      if (reports[rank].compared[place] == reports[other.first].compared[other.second]) continue;
      const Holding& tensor = held_[rank].holdings[plan_.ranks[rank].compared[place].holding];
      return absl::FailedPreconditionError(
          text("ranks ", held_[rank].world_rank, " and ", held_[other.first].world_rank, " hold ",
               quote_name(tensor.name), " on different meshes, with different values"));
    }
    return absl::OkStatus();
  }

  const Exchange& exchange_;
  std::string folder_;
  std::vector<RankHoldings> held_;
  SavePlan plan_;
  NewGeneration generation_;
  bool committed_ = false;
};

absl::Status run_save(const Exchange& exchange, const std::string& folder,
                      absl::StatusOr<Snapshot> snapshot) {
  std::optional<Coordinator> coordinator;
  if (exchange.is_root()) coordinator.emplace(exchange, folder);
  std::string message = snapshot.ok() ? encode<RankHoldings>(snapshot->held)
                                      : encode<RankHoldings>(snapshot.status());
  FUNCOL_ASSIGN_OR_RETURN(std::vector<std::string> messages, exchange.gather(message));
  if (coordinator) messages = coordinator->plan(messages);
  FUNCOL_ASSIGN_OR_RETURN(message, exchange.scatter(messages));
  FUNCOL_ASSIGN_OR_RETURN(const RankPlan plan, decode<RankPlan>(message));
  message = encode(write_rank(folder, exchange.group().rank(), plan, *std::move(snapshot)));
  FUNCOL_ASSIGN_OR_RETURN(messages, exchange.gather(message));
  const absl::Status outcome = coordinator ? coordinator->commit(messages) : absl::OkStatus();
  // First, so that the folder is tidy when any rank's future finishes.
  coordinator.reset();
  FUNCOL_ASSIGN_OR_RETURN(message, exchange.broadcast(outcome.ok() ? "" : encode<bool>(outcome)));
  return message.empty() ? absl::OkStatus() : decode<bool>(message).status();
}

}  // namespace
}  // namespace detail::checkpoint

Future<void> save_checkpoint(std::string_view path, const StateDict& tensors,
                             const ProcessGroup& group, const CheckpointSaveOptions& options,
                             SourceLocation where) {
  using namespace detail;
  using namespace detail::checkpoint;
  Call call(CallName("save_checkpoint"), BufferOptions{options.timeout}, where);
  // The snapshot refuses a bad timeout, and so the other ranks hear of it.
  if (!check_timeout(call.timeout).ok()) call.timeout.reset();
  absl::StatusOr<Snapshot> snapshot = take_snapshot(tensors, options, call, group);
  const absl::StatusOr<std::string> resolved = absolute_path(path);
  if (!resolved.ok()) snapshot = resolved.status();
  if (is_dry_run(group)) return Future<void>(refuse(call, snapshot.status()));
  const std::string folder = resolved.value_or(std::string(path));
  return run_in_background(
      group, call, folder,
      [call, folder, snapshot = std::move(snapshot)](const ProcessGroup& own_group) mutable {
        return run_save(Exchange(own_group, call), folder, std::move(snapshot));
      });
}

}  // namespace funcol
