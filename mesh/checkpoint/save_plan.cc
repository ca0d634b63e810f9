#include "checkpoint/save_plan.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <string_view>

#include "base/lists.h"
#include "base/status.h"

namespace funcol::detail::checkpoint {
namespace {

// Replicas split a piece only into parts of at least this size, and take turns at smaller pieces.
constexpr int64_t kLeastPartBytes = 1 << 20;

struct Holder {
  int rank;
  size_t place;
  const Holding* holding;
};
using Holders = std::vector<Holder>;

// The coarsest grid in which each holder's region is made of whole pieces.
Grid common_grid(const Holders& holders) {
  Grid grid = Grid::whole(holders.front().holding->shape);
  for (size_t dim = 0; dim < grid.bounds.size(); ++dim) {
    std::set<int64_t> cuts(grid.bounds[dim].begin(), grid.bounds[dim].end());
    for (const Holder& holder : holders) {
      if (!holder.holding->has_region) continue;
      for (const Interval& held : holder.holding->region[dim]) {
        if (held.length() > 0) cuts.insert({held.begin, held.end});
      }
    }
    grid.bounds[dim].assign(cuts.begin(), cuts.end());
  }
  return grid;
}

// For each piece of `grid`, the holders that have it.
absl::StatusOr<std::vector<Holders>> holders_by_piece(const Grid& grid, const Holders& holders) {
  FUNCOL_RETURN_IF_ERROR(grid.check());
  std::vector<Holders> by_piece(grid.piece_count());
  const Region whole = region_of(whole_box(grid.shape()));
  for (const Holder& holder : holders) {
    if (!holder.holding->has_region) continue;
    for (const Overlap& held : overlaps(holder.holding->region, whole)) {
      FUNCOL_RETURN_IF_ERROR(grid.for_each_piece(held.in_right, [&](int64_t index, const Box&) {
        by_piece[index].push_back(holder);
        return absl::OkStatus();
      }));
    }
  }
  return by_piece;
}

// Cuts each piece into up to `parts`, along the first dim that is long enough, or else the longest.
Grid split_pieces(Grid grid, const Box& largest, int64_t parts) {
  if (parts < 2) return grid;
  const auto longest = std::ranges::max_element(
      largest, {}, [&](const Interval& dim) { return std::min(dim.length(), parts); });
  std::vector<int64_t>& bounds = grid.bounds[longest - largest.begin()];
  for (const int64_t end : std::vector(std::exchange(bounds, {0}))) {
    for (int64_t left = std::min(parts, end - bounds.back()); left > 0; --left) {
      bounds.push_back(bounds.back() + (end - bounds.back()) / left);
    }
  }
  return grid;
}

std::string describe_box(const Box& box) {
  std::vector<std::string> ranges;
  for (const Interval& range : box) ranges.push_back(text(range.begin, ":", range.end));
  return bracketed(ranges);
}

// A save blocks no rank, so nothing else would show that two ranks saved different steps.
absl::Status check_same_moment(absl::Span<const RankHoldings> ranks) {
  // By group, the first rank that has it and that rank's count.
  std::map<uint64_t, std::pair<int, uint64_t>> firsts;
  for (const RankHoldings& rank : ranks) {
    for (const PlaceInGroup& place : rank.places) {
      const auto [first, calls] =
          firsts.try_emplace(place.group, rank.world_rank, place.calls).first->second;
      if (calls == place.calls) continue;
      return absl::FailedPreconditionError(text("ranks save at different moments: rank ", first,
                                                " after ", calls, " collectives of group ",
                                                quote_name(place.name), ", and rank ",
                                                rank.world_rank, " after ", place.calls));
    }
  }
  return absl::OkStatus();
}

class SavePlanner {
 public:
  explicit SavePlanner(absl::Span<const RankHoldings> ranks) : ranks_(ranks), load_(ranks.size()) {
    plan_.ranks.resize(ranks.size());
  }

  absl::StatusOr<SavePlan> run() && {
    std::map<std::string_view, Holders> by_name;
    for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
      FUNCOL_RETURN_IF_ERROR(add_metadata(ranks_[rank]));
      const std::vector<Holding>& holdings = ranks_[rank].holdings;
      for (size_t place = 0; place < holdings.size(); ++place) {
        by_name[holdings[place].name].push_back({rank, place, &holdings[place]});
      }
    }
    for (const auto& [name, holders] : by_name) {
      if (const absl::Status added = add_tensor(holders); !added.ok()) {
        return with_context(added, text("the tensor ", quote_name(std::string(name))));
      }
    }
    plan_.index.files.resize(plan_.files.size());
    return std::move(plan_);
  }

 private:
  absl::Status add_metadata(const RankHoldings& rank) {
    for (const auto& [key, value] : rank.metadata) {
      const std::string& first = plan_.index.metadata.try_emplace(key, value).first->second;
      if (first == value) continue;
      return absl::FailedPreconditionError(text("the metadata ", quote_name(key), " is ",
                                                quote_name(value), " on rank ", rank.world_rank,
                                                ", and ", quote_name(first), " on another"));
    }
    return absl::OkStatus();
  }

  absl::Status add_tensor(const Holders& holders) {
    const Holding& first = *holders.front().holding;
    for (const Holder& holder : holders) {
      const Holding& other = *holder.holding;
      if (other.dtype == first.dtype && other.shape == first.shape) continue;
      return absl::FailedPreconditionError(
          text("it is ", describe(first.dtype, first.shape), " on rank ",
               ranks_[holders.front().rank].world_rank, ", and ",
               describe(other.dtype, other.shape), " on rank ", ranks_[holder.rank].world_rank));
    }
    FUNCOL_ASSIGN_OR_RETURN(Sharding sharding, share_writing(holders));
    const auto [known, added] = shardings_.try_emplace(sharding, shardings_.size());
    if (added) plan_.index.shardings.push_back(std::move(sharding));
    plan_.index.tensors[first.name] = {std::string(safetensors_name(first.dtype)), known->second};
    return absl::OkStatus();
  }

  absl::StatusOr<Sharding> share_writing(const Holders& holders) {
    const Holding& tensor = *holders.front().holding;
    const Box whole = whole_box(tensor.shape);
    parts_.clear();
    if (volume(whole) == 0) return Sharding{Grid::whole(tensor.shape), {assign(holders, whole)}};

    const Grid coarse = common_grid(holders);
    FUNCOL_ASSIGN_OR_RETURN(std::vector<Holders> by_piece, holders_by_piece(coarse, holders));
    Box largest;
    int64_t replicas = std::numeric_limits<int64_t>::max();
    FUNCOL_RETURN_IF_ERROR(coarse.for_each_piece(whole, [&](int64_t index, const Box& piece) {
      if (by_piece[index].empty()) return invalid("no rank passed its part ", describe_box(piece));
      if (index == 0 || volume(piece) > volume(largest)) largest = piece;
      replicas = std::min<int64_t>(replicas, std::ssize(by_piece[index]));
      compare_copies(by_piece[index], piece);
      return absl::OkStatus();
    }));

    const int64_t worthwhile = volume(largest) * element_size(tensor.dtype) / kLeastPartBytes;
    Sharding sharding{split_pieces(coarse, largest, std::min(replicas, worthwhile)), {}};
    FUNCOL_RETURN_IF_ERROR(sharding.grid.check());
    sharding.files.resize(sharding.grid.piece_count());
    FUNCOL_RETURN_IF_ERROR(coarse.for_each_piece(whole, [&](int64_t held, const Box& piece) {
      return sharding.grid.for_each_piece(piece, [&](int64_t index, const Box& part) {
        sharding.files[index] = assign(by_piece[held], part);
        return absl::OkStatus();
      });
    }));
    return sharding;
  }

  // If the piece is on several meshes, has one rank of each report its checksum.
  void compare_copies(const Holders& holders, const Box& piece) {
    std::map<uint64_t, const Holder*> by_mesh;
    for (const Holder& holder : holders) by_mesh.try_emplace(holder.holding->mesh, &holder);
    if (by_mesh.size() < 2) return;
    std::vector<SavePlan::Place> places;
    for (const auto& [mesh, holder] : by_mesh) {
      std::vector<HeldBox>& compared = plan_.ranks[holder->rank].compared;
      places.emplace_back(holder->rank, compared.size());
      compared.push_back({holder->place, piece});
    }
    std::ranges::sort(places);
    for (size_t other = 1; other < places.size(); ++other) {
      plan_.comparisons.emplace_back(places.front(), places[other]);
    }
  }

  // Gives the piece to the holder that has least to write, and returns its file.
  int64_t assign(const Holders& holders, const Box& piece) {
    const Holder& writer = *std::ranges::min_element(holders, {}, [&](const Holder& holder) {
      return std::pair(parts_[holder.rank], load_[holder.rank]);
    });
    load_[writer.rank] += volume(piece) * element_size(writer.holding->dtype);
    const size_t part = parts_[writer.rank]++;
    std::vector<std::vector<HeldBox>>& files = plan_.ranks[writer.rank].files;
    const auto [file, added] = file_numbers_.try_emplace({writer.rank, part}, plan_.files.size());
    if (added) {
      plan_.files.push_back(file->first);
      files.emplace_back();
    }
    files[part].push_back({writer.place, piece});
    return file->second;
  }

  absl::Span<const RankHoldings> ranks_;
  SavePlan plan_;
  // The bytes that each rank writes.
  std::vector<int64_t> load_;
  // How many pieces of the current tensor each rank writes.
  std::map<int, size_t> parts_;
  std::map<SavePlan::Place, int64_t> file_numbers_;
  std::map<Sharding, int64_t> shardings_;
};

}  // namespace

absl::StatusOr<SavePlan> plan_save(absl::Span<const RankHoldings> ranks) {
  FUNCOL_RETURN_IF_ERROR(check_same_moment(ranks));
  return SavePlanner(ranks).run();
}

}  // namespace funcol::detail::checkpoint
