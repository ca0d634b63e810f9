#include "stress/coverage.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <vector>

#include "base/status.h"
#include "stress/step_generator.h"
#include "workload/layouts/geometry.h"

namespace funcol::tools {
namespace {

using enum CollectiveTraits::Trait;

constexpr std::array<std::string_view, 8> kSizeClassNames = {
    "empty",      "to 64 B",    "to 1 KiB", "to 16 KiB",
    "to 128 KiB", "to 512 KiB", "to 2 MiB", "over 2 MiB"};

std::string_view size_class(int64_t bytes) {
  constexpr std::array kMostBytes = {0, 64, 1 << 10, 1 << 14, 1 << 17, 1 << 19, 1 << 21};
  return kSizeClassNames[std::ranges::lower_bound(kMostBytes, bytes) - kMostBytes.begin()];
}

// Whether the rank waits for a later step before step `index`.
bool waits_out_of_order(const Plan& plan, int index, int rank) {
  const auto part = [&](int step) -> const Part& { return plan.program().steps[step].parts[rank]; };
  const auto due = [&](int step) { return std::min(step + part(step).lag, plan.step_count() - 1); };
  for (int later = index + 1; later <= due(index); ++later) {
    if (due(later) <= due(index) && part(later).waiting != Waiting::kNever) return true;
  }
  return false;
}

// What happens along one mesh dim, such as "S to R".
std::string move_name(const Placement& from, const Placement& to) {
  const auto letter = [](const Placement& placement) {
    return placement.is_shard() ? "S" : placement.is_partial() ? "P" : "R";
  };
  const bool other =
      from != to && from.is_shard() == to.is_shard() && from.is_partial() == to.is_partial();
  return detail::text(letter(from), " to ", other ? "other " : "", letter(to));
}

std::string_view shard_name(const Placement& shard) {
  if (shard.kind() == Placement::Kind::kUnitShard) return "unit shard";
  if (shard.kind() == Placement::Kind::kSectionShard) return "section shard";
  if (shard.kind() == Placement::Kind::kSizedShard) return "sized shard";
  return shard.split_factor() > 1 ? "strided shard" : "shard";
}

struct CoverageSection {
  std::string_view name;
  std::vector<std::string> rows;
};

std::vector<CoverageSection> coverage_sections() {
  using Rows = std::vector<std::string>;
  const auto rows_of = [](const auto& values) {
    Rows rows;
    rows.reserve(values.size());
    for (const auto& value : values) rows.push_back(detail::text(value));
    return rows;
  };
  Rows calls;
  Rows buffer_calls;
  Rows list_calls;
  for (int call = 0; call < kCollectiveCount; ++call) {
    calls.emplace_back(traits_of(Collective{call}).name);
    if (has(Collective{call}, kOnBuffers)) buffer_calls.push_back(calls.back());
    if (has_list_form(Collective{call})) list_calls.push_back(calls.back());
  }
  const Rows between = {"same ranks",   "overlapping", "disjoint",     "idle rank",
                        "from partial", "to partial",  "chosen shard", "cast"};
  return {
      {"calls", calls},
      {"buffer_calls", buffer_calls},
      {"list_calls", list_calls},
      {"lists", {"split", "apart", "unequal", "own in place"}},
      {"messages",
       {"tag", "repeated tag", "overtaking", "any rank", "racing senders", "any beside named",
        "shorter", "one at a time", "timeout from wait", "over 64 in a pair", "any shape"}},
      {"dtypes", rows_of(kAllDTypes)},
      {"ops", rows_of(kAllReduceOps)},
      {"input_sizes", rows_of(kSizeClassNames)},
      {"layouts", rows_of(kLayoutNames)},
      {"storage", rows_of(kStorageNames)},
      {"waiting", rows_of(kWaitingNames)},
      {"features",
       {"0-d input",         "dim other than 0",  "uneven",        "sizes given",
        "in place",          "several mesh dims", "chained",       "chained across dims",
        "wait out of order", "late rank",         "any order",     "side stream",
        "check first",       "same stream",       "premultiplier", "dtype view",
        "named subgroup",    "reused name",       "buffer then",   "buffer owner",
        "shape from root"}},
      {"dtensor_calls", rows_of(kLayoutCallNames)},
      {"placements",
       {"replicate", "shard", "negative dim", "nested shard", "strided shard", "uneven shard",
        "empty shard", "unit shard", "section shard", "sized shard", "several blocks", "partial",
        "several partial"}},
      {"partial_ops", rows_of(kAllReduceOps)},
      {"moves",
       {"R to R", "R to S", "R to P", "S to R", "S to S", "S to other S", "S to P", "P to R",
        "P to S", "P to P", "P to other P"}},
      {"global_sizes", rows_of(kSizeClassNames)},
      {"dtensors",
       {"0-d", "shape agreed", "source not 0", "strided local", "borrowed local", "cast",
        "fold in any order", "pending input", "sizes agreed", "rank outside", "in a list"}},
      {"mesh_moves", between},
      {"checkpoints", between},
      {"layout_cases", {"all", "between meshes", "chosen shards", "save and load", "list"}},
  };
}

// The rows that one step counts in: once each, however many of its ranks have the feature.
struct StepRows {
  void add(std::string_view section, std::string_view row, bool present = true) {
    if (present) rows.emplace(section, row);
  }

  std::set<std::pair<std::string_view, std::string>> rows;
};

void add_arrivals(StepRows& seen, const std::vector<Arrival>& arrivals) {
  // The arrivals so far, by sender, and the last with each tag.
  std::map<int, std::vector<const Arrival*>> by_sender;
  std::map<int, const Arrival*> by_tag;
  for (const Arrival& arrival : arrivals) {
    const auto& [tag, turn, any_rank, room] = arrival.delivery;
    seen.add("messages", "tag", tag != 0);
    seen.add("messages", "any rank", any_rank);
    seen.add("messages", "shorter", room > product(arrival.type.shape));
    std::vector<const Arrival*>& pair = by_sender[arrival.sender];
    seen.add("messages", "overtaking", !pair.empty() && pair.back()->input > arrival.input);
    pair.push_back(&arrival);
    seen.add("messages", "over 64 in a pair", pair.size() > 64);
    const Arrival* last = std::exchange(by_tag[tag], &arrival);
    if (last == nullptr) continue;
    seen.add("messages", "repeated tag", tag != 0 && last->sender == arrival.sender);
    seen.add("messages", "racing senders",
             last->delivery.any_rank && last->sender != arrival.sender);
    seen.add("messages", "any beside named", any_rank && !last->delivery.any_rank);
  }
}

void add_buffer_options(StepRows& seen, const Step& step, const Part& part) {
  seen.add("features", "buffer then", part.waiting == Waiting::kThen);
  seen.add("features", "buffer owner", !part.waits());
  seen.add("messages", "timeout from wait", part.timeout_from_wait);
  if (part.list == ListForm::kNone) return;
  seen.add("list_calls", traits_of(step.call).name);
  seen.add("lists", kListFormNames[static_cast<size_t>(part.list)]);
  seen.add("lists", "unequal", step.uneven || !part.splits.empty());
  seen.add("lists", "own in place", part.in_place);
}

void add_part(StepRows& seen, const Plan& plan, int index, int rank) {
  const std::vector<Step>& steps = plan.program().steps;
  const Step& step = steps[index];
  const Part& part = step.parts[rank];
  seen.add("waiting", kWaitingNames[static_cast<size_t>(part.waiting)]);
  if (step.buffers) add_buffer_options(seen, step, part);
  add_arrivals(seen, plan.role(index, rank).arrivals);
  seen.add("messages", "one at a time", part.one_at_a_time);
  seen.add("features", "uneven", step.uneven || !part.splits.empty());
  seen.add("messages", "any shape", part.any_shape && !plan.role(index, rank).arrivals.empty());
  seen.add("features", "shape from root", part.any_shape && has(step.call, kReadsRootOnly));
  seen.add("features", "sizes given", part.sizes_given);
  seen.add("features", "in place", part.in_place);
  seen.add("features", "side stream", part.stream != 0);
  seen.add("features", "check first", part.check_first);
  seen.add("features", "same stream", part.same_stream);
  seen.add("features", "premultiplier", part.premultiplier.has_value());
  seen.add("features", "late rank", part.delay_us > 0);
  seen.add("features", "wait out of order",
           part.waiting != Waiting::kNever && waits_out_of_order(plan, index, rank));
  for (const TensorType& type : plan.role(index, rank).inputs) {
    seen.add("dtypes", to_string(type.dtype));
    if (!type.meta) seen.add("input_sizes", size_class(type.bytes()));
    seen.add("features", "0-d input", type.shape.empty());
    seen.add("features", "dim other than 0", front_dim(step, type.shape.size()) > 0);
  }
  for (const Input& input : part.inputs) {
    seen.add("features", "dtype view", input.stored_as.has_value());
    seen.add("features", "chained", input.link.has_value());
    seen.add("features", "chained across dims",
             input.link && steps[input.link->step].mesh_dims != step.mesh_dims);
    seen.add("storage", kStorageNames[static_cast<size_t>(input.storage)], !input.link);
    seen.add("layouts", kLayoutNames[static_cast<size_t>(input.layout)], input.has_values());
  }
}

// For a step that leaves its input's mesh.
void add_mesh_move(StepRows& seen, const LayoutProgram& program, const LayoutStep& step,
                   const Stage& from, const Stage& to) {
  const std::string_view section = step.saves() ? "checkpoints" : "mesh_moves";
  const auto common =
      std::ranges::count_if(from.mesh.ranks, [&](int rank) { return to.mesh.contains(rank); });
  const auto involved = from.mesh.size() + to.mesh.size() - common;
  seen.add(section, common == involved ? "same ranks" : common > 0 ? "overlapping" : "disjoint");
  seen.add(section, "idle rank", involved < program.mesh.size());
  seen.add(section, "from partial", places_along(from.mesh, to.folded) > 1);
  seen.add(section, "to partial", places_along(to.mesh, to.spread) > 1);
  seen.add(section, "chosen shard",
           std::ranges::any_of(from.placements, is_chosen) ||
               std::ranges::any_of(to.placements, is_chosen));
  seen.add(section, "cast", from.dtype != to.dtype);
  seen.add("layout_cases", step.saves() ? "save and load" : "between meshes");
}

void add_layout_step(StepRows& seen, const LayoutProgram& program, const std::vector<Stage>& stages,
                     int index) {
  const LayoutStep& step = program.steps[index];
  const Stage& stage = stages[index];
  seen.add("dtensor_calls", kLayoutCallNames[static_cast<size_t>(step.call)]);
  seen.add("dtypes", to_string(stage.dtype));
  seen.add("global_sizes", size_class(product(program.shape) * element_size(stage.dtype)));
  seen.add("dtensors", "0-d", program.shape.empty());
  seen.add("dtensors", "shape agreed", !step.shape_given);
  seen.add("dtensors", "source not 0", step.source != 0);
  seen.add("dtensors", "cast", step.cast && step.cast != stages[step.input].dtype);
  seen.add("dtensors", "fold in any order",
           step.any_order && places_along(stages[step.input].mesh, stage.folded) > 1);
  seen.add("dtensors", "sizes agreed", !step.sizes_given);
  seen.add("dtensors", "rank outside", stage.mesh.size() < program.mesh.size());
  seen.add("dtensors", "in a list", step.in_list);
  seen.add("layout_cases", "all");
  seen.add("layout_cases", "list", step.in_list);
  if (step.starts()) {
    for (const Holding& holding : program.holdings) {
      seen.add("dtensors", "strided local", holding.has_axis());
      seen.add("dtensors", "borrowed local", holding.storage == Storage::kBorrowed);
    }
    return;
  }
  for (const Part& maker : program.steps[step.input].parts) {
    seen.add("dtensors", "pending input",
             maker.waiting == Waiting::kNever || step.input + maker.lag >= index);
  }
  if (stage.leaves_mesh) return add_mesh_move(seen, program, step, stages[step.input], stage);
  for (size_t dim = 0; dim < stage.placements.size(); ++dim) {
    if (stage.mesh.shape[dim] == 1) continue;
    seen.add("moves", move_name(stages[step.input].placements[dim], stage.placements[dim]));
  }
}

void add_placements(StepRows& seen, const LayoutProgram& program, const LayoutStep& step,
                    const Stage& stage) {
  std::vector<int> cuts(program.shape.size());
  for (const Placement& placement : stage.placements) {
    seen.add("placements", "replicate", placement.is_replicate());
    seen.add("placements", "partial", placement.is_partial());
    if (placement.is_partial()) seen.add("partial_ops", to_string(placement.op()));
    if (!placement.is_shard()) continue;
    seen.add("placements", shard_name(placement));
    seen.add("layout_cases", "chosen shards", is_chosen(placement));
    seen.add("placements", "nested shard", ++cuts[placement.dim()] > 1);
  }
  for (const Placement& written : step.placements) {
    seen.add("placements", "negative dim", written.dim() < 0);
  }
  seen.add("placements", "several partial", partial_dims(stage.placements).size() > 1);
  std::vector<int64_t> elements;
  for (const int rank : stage.mesh.ranks) {
    const HeldPart piece = piece_at(program.shape, stage.placements, stage.mesh, rank);
    elements.push_back(product(piece.shape()));
    seen.add("placements", "several blocks", !piece.is_one_block());
  }
  const auto [fewest, most] = std::ranges::minmax(elements);
  seen.add("placements", "uneven shard", fewest < most);
  seen.add("placements", "empty shard", fewest == 0 && most > 0);
}

}  // namespace

void Coverage::add(const Plan& plan) {
  std::set<std::pair<std::string, std::vector<std::string>>> subgroups;
  for (int index = 0; index < plan.step_count(); ++index, ++steps_) {
    const Step& step = plan.program().steps[index];
    StepRows seen;
    seen.add(step.buffers ? "buffer_calls" : "calls", traits_of(step.call).name);
    seen.add("ops", to_string(step.op), has(step.call, kReduces));
    seen.add("features", "any order", step.any_order);
    seen.add("features", "several mesh dims", step.mesh_dims.size() > 1);
    if (!step.subgroup.empty()) {
      seen.add("features", "named subgroup");
      seen.add("features", "reused name", !subgroups.emplace(step.subgroup, step.mesh_dims).second);
    }
    for (int rank = 0; rank < std::ssize(step.parts); ++rank) add_part(seen, plan, index, rank);
    for (const auto& row : seen.rows) ++counts_[row];
  }
}

void Coverage::add(const LayoutProgram& program) {
  const std::vector<Stage> stages = *stages_of(program);
  std::set<std::string> kinds;
  for (int index = 0; index < std::ssize(stages); ++index, ++steps_) {
    StepRows seen;
    add_layout_step(seen, program, stages, index);
    add_placements(seen, program, program.steps[index], stages[index]);
    for (const auto& row : seen.rows) {
      // One section counts programs, and not steps.
      if (row.first != "layout_cases" || kinds.insert(row.second).second) ++counts_[row];
    }
  }
}

int64_t Coverage::count(std::string_view section, const std::string& row) const {
  const auto found = counts_.find({section, row});
  return found == counts_.end() ? 0 : found->second;
}

std::string Coverage::table() const {
  constexpr size_t kPageWidth = 100;
  constexpr size_t kIndent = 14;
  const size_t digits = std::to_string(steps_).size();
  std::string table;
  for (const auto& [section, rows] : coverage_sections()) {
    const size_t width = std::ranges::max(rows, {}, std::ranges::size).size();
    const size_t columns = (kPageWidth - kIndent) / (width + digits + 4);
    for (size_t index = 0; index < rows.size(); ++index) {
      if (index % columns == 0) {
        absl::StrAppendFormat(&table, "%-*s", kIndent, std::string(index == 0 ? section : ""));
      }
      const bool ends_line = (index + 1) % columns == 0 || index + 1 == rows.size();
      absl::StrAppendFormat(&table, "%-*s %*d%s", width, rows[index], digits,
                            count(section, rows[index]), ends_line ? "\n" : "   ");
    }
  }
  return table;
}

Json Coverage::json() const {
  Json all = Json::object();
  for (const auto& [section, rows] : coverage_sections()) {
    Json counts = Json::object();
    for (const std::string& row : rows) counts.set(row, count(section, row));
    all.set(section, counts);
  }
  return all;
}

}  // namespace funcol::tools
