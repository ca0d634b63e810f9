#include "stress/coverage.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>

#include "base/status.h"
#include "stress/step_generator.h"
#include "workload/layouts/geometry.h"

namespace funcol::tools {
namespace {

using enum CollectiveTraits::Trait;

struct SizeClass {
  std::string_view name;
  int64_t most_bytes;
};

constexpr std::array<SizeClass, 8> kSizeClasses = {{{"empty", 0},
                                                    {"to 64 B", 64},
                                                    {"to 1 KiB", 1 << 10},
                                                    {"to 16 KiB", 1 << 14},
                                                    {"to 128 KiB", 1 << 17},
                                                    {"to 512 KiB", 1 << 19},
                                                    {"to 2 MiB", 1 << 21},
                                                    {"over 2 MiB", kMaxProgramBytes}}};

std::string_view size_class(int64_t bytes) {
  return std::ranges::lower_bound(kSizeClasses, bytes, {}, &SizeClass::most_bytes)->name;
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

}  // namespace

Coverage::Coverage() {
  const auto add_section = [&](std::string_view name, const auto& values, auto name_of) {
    sections_.push_back({name, {}});
    for (const auto& value : values) sections_.back().rows.push_back({std::string(name_of(value))});
  };
  std::vector<std::string_view> calls;
  std::vector<std::string_view> buffer_calls;
  for (int call = 0; call < kCollectiveCount; ++call) {
    calls.push_back(traits_of(Collective{call}).name);
    if (has(Collective{call}, kOnBuffers)) buffer_calls.push_back(calls.back());
  }
  const auto itself = [](std::string_view name) { return name; };
  const auto printed = [](auto value) { return to_string(value); };
  add_section("calls", calls, itself);
  add_section("buffer_calls", buffer_calls, itself);
  add_section("dtypes", kAllDTypes, printed);
  add_section("ops", kAllReduceOps, printed);
  add_section("input_sizes", kSizeClasses, [](const SizeClass& size) { return size.name; });
  add_section("layouts", kLayoutNames, itself);
  add_section("storage", kStorageNames, itself);
  add_section("waiting", kWaitingNames, itself);
  add_section("features",
              std::array{"0-d input", "dim other than 0", "uneven", "sizes given", "in place",
                         "several mesh dims", "chained", "chained across dims", "wait out of order",
                         "late rank", "any order", "side stream", "check first"},
              itself);
  add_section("dtensor_calls", kLayoutCallNames, itself);
  add_section("placements",
              std::array{"replicate", "shard", "negative dim", "nested shard", "strided shard",
                         "uneven shard", "empty shard", "partial", "several partial"},
              itself);
  add_section("partial_ops", kAllReduceOps, printed);
  add_section("moves",
              std::array{"R to R", "R to S", "R to P", "S to R", "S to S", "S to other S", "S to P",
                         "P to R", "P to S", "P to P", "P to other P"},
              itself);
  add_section("global_sizes", kSizeClasses, [](const SizeClass& size) { return size.name; });
  add_section("dtensors",
              std::array{"0-d", "shape agreed", "source not 0", "strided local", "borrowed local",
                         "cast", "fold in any order", "pending input"},
              itself);
}

void Coverage::add(const Plan& plan) {
  for (int index = 0; index < plan.step_count(); ++index, ++steps_) add_step(plan, index);
}

void Coverage::add_step(const Plan& plan, int index) {
  const Step& step = plan.program().steps[index];
  count(step.buffers ? "buffer_calls" : "calls", traits_of(step.call).name);
  if (has(step.call, kReduces)) count("ops", to_string(step.op));
  if (step.any_order) count("features", "any order");
  if (step.mesh_dims.size() > 1) count("features", "several mesh dims");
  for (int rank = 0; rank < std::ssize(step.parts); ++rank) add_part(plan, index, rank);
}

void Coverage::add_part(const Plan& plan, int index, int rank) {
  const std::vector<Step>& steps = plan.program().steps;
  const Step& step = steps[index];
  const Part& part = step.parts[rank];
  const auto feature = [&](bool present, std::string_view name) {
    if (present) count("features", name);
  };
  count("waiting", kWaitingNames[static_cast<size_t>(part.waiting)]);
  feature(step.uneven || !part.splits.empty(), "uneven");
  feature(part.sizes_given, "sizes given");
  feature(part.in_place, "in place");
  feature(part.stream != 0, "side stream");
  feature(part.check_first, "check first");
  feature(part.delay_us > 0, "late rank");
  feature(part.waiting != Waiting::kNever && waits_out_of_order(plan, index, rank),
          "wait out of order");
  for (const TensorType& type : plan.role(index, rank).inputs) {
    count("dtypes", to_string(type.dtype));
    if (!type.meta) count("input_sizes", size_class(type.bytes()));
    feature(type.shape.empty(), "0-d input");
    feature(front_dim(step, type.shape.size()) > 0, "dim other than 0");
  }
  for (const Input& input : part.inputs) {
    feature(input.link.has_value(), "chained");
    feature(input.link && steps[input.link->step].mesh_dims != step.mesh_dims,
            "chained across dims");
    if (!input.link) count("storage", kStorageNames[static_cast<size_t>(input.storage)]);
    if (input.has_values()) count("layouts", kLayoutNames[static_cast<size_t>(input.layout)]);
  }
}

void Coverage::add(const LayoutProgram& program) {
  const std::vector<Stage> stages = *stages_of(program);
  for (int index = 0; index < std::ssize(stages); ++index, ++steps_) {
    add_layout_step(program, stages, index);
  }
}

void Coverage::add_layout_step(const LayoutProgram& program, const std::vector<Stage>& stages,
                               int index) {
  const LayoutStep& step = program.steps[index];
  const Stage& stage = stages[index];
  const auto feature = [&](bool present, std::string_view name) {
    if (present) count("dtensors", name);
  };
  count("dtensor_calls", kLayoutCallNames[static_cast<size_t>(step.call)]);
  count("dtypes", to_string(stage.dtype));
  count("global_sizes", size_class(product(program.shape) * element_size(stage.dtype)));
  add_placements(program, step, stage);
  feature(program.shape.empty(), "0-d");
  feature(!step.shape_given, "shape agreed");
  feature(step.source != 0, "source not 0");
  feature(step.cast && step.cast != stages[step.input].dtype, "cast");
  feature(step.any_order && places_along(program.mesh, stage.folded) > 1, "fold in any order");
  for (int rank = 0; rank < program.mesh.size(); ++rank) {
    feature(step.starts() && program.holdings[rank].has_axis(), "strided local");
    feature(step.starts() && program.holdings[rank].storage == Storage::kBorrowed,
            "borrowed local");
    const Part& maker = program.steps[step.input].parts[rank];
    feature(!step.starts() && (maker.waiting == Waiting::kNever || step.input + maker.lag >= index),
            "pending input");
  }
  for (size_t dim = 0; !step.starts() && dim < stage.placements.size(); ++dim) {
    if (program.mesh.shape[dim] == 1) continue;
    count("moves", move_name(stages[step.input].placements[dim], stage.placements[dim]));
  }
}

void Coverage::add_placements(const LayoutProgram& program, const LayoutStep& step,
                              const Stage& stage) {
  const auto feature = [&](bool present, std::string_view name) {
    if (present) count("placements", name);
  };
  std::vector<int> cuts(program.shape.size());
  for (const Placement& placement : stage.placements) {
    feature(placement.is_replicate(), "replicate");
    feature(placement.is_partial(), "partial");
    feature(placement.is_shard(), placement.split_factor() > 1 ? "strided shard" : "shard");
    feature(placement.is_shard() && ++cuts[placement.dim()] > 1, "nested shard");
    if (placement.is_partial()) count("partial_ops", to_string(placement.op()));
  }
  for (const Placement& written : step.placements) feature(written.dim() < 0, "negative dim");
  feature(partial_dims(stage.placements).size() > 1, "several partial");
  // The first rank of the mesh has the largest shard, and the last the smallest.
  const auto elements_on = [&](int rank) {
    return product(
        box_at(program.shape, stage.placements, program.mesh, program.mesh.coordinate(rank)).shape);
  };
  const int64_t most = elements_on(program.mesh.ranks.front());
  const int64_t fewest = elements_on(program.mesh.ranks.back());
  feature(fewest < most, "uneven shard");
  feature(fewest == 0 && most > 0, "empty shard");
}

void Coverage::count(std::string_view section, std::string_view name) {
  std::vector<Row>& rows = std::ranges::find(sections_, section, &Section::name)->rows;
  Row& row = *std::ranges::find(rows, name, &Row::name);
  if (row.last_step != steps_) ++row.steps;
  row.last_step = steps_;
}

std::string Coverage::table() const {
  constexpr size_t kPageWidth = 100;
  constexpr size_t kIndent = 14;
  const size_t digits = std::to_string(steps_).size();
  std::string table;
  for (const Section& section : sections_) {
    size_t width = 0;
    for (const Row& row : section.rows) width = std::max(width, row.name.size());
    const size_t columns = (kPageWidth - kIndent) / (width + digits + 4);
    for (size_t index = 0; index < section.rows.size(); ++index) {
      if (index % columns == 0) {
        absl::StrAppendFormat(&table, "%-*s", kIndent, std::string(index == 0 ? section.name : ""));
      }
      const bool ends_line = (index + 1) % columns == 0 || index + 1 == section.rows.size();
      absl::StrAppendFormat(&table, "%-*s %*d%s", width, section.rows[index].name, digits,
                            section.rows[index].steps, ends_line ? "\n" : "   ");
    }
  }
  return table;
}

Json Coverage::json() const {
  Json all = Json::object();
  for (const Section& section : sections_) {
    Json rows = Json::object();
    for (const Row& row : section.rows) rows.set(row.name, row.steps);
    all.set(section.name, rows);
  }
  return all;
}

}  // namespace funcol::tools
