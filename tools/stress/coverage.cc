#include "stress/coverage.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>

#include "stress/step_generator.h"

namespace funcol::tools {
namespace {

using enum CallTraits::Trait;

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

// Whether the rank waits for a later step before this one.
bool waits_out_of_order(const Plan& plan, int index, int rank) {
  const auto part = [&](int step) -> const Part& { return plan.program().steps[step].parts[rank]; };
  const auto due = [&](int step) { return std::min(step + part(step).lag, plan.step_count() - 1); };
  for (int later = index + 1; later <= due(index); ++later) {
    if (due(later) <= due(index) && part(later).waiting != Waiting::kNever) return true;
  }
  return false;
}

}  // namespace

Coverage::Coverage() {
  const auto add_section = [&](std::string_view name, const auto& values, auto name_of) {
    sections_.push_back({name, {}});
    for (const auto& value : values) sections_.back().rows.push_back({std::string(name_of(value))});
  };
  std::vector<std::string_view> calls;
  std::vector<std::string_view> buffer_calls;
  for (int call = 0; call < kCallCount; ++call) {
    calls.push_back(traits_of(Call{call}).name);
    if (has(Call{call}, kOnBuffers)) buffer_calls.push_back(calls.back());
  }
  const auto itself = [](std::string_view name) { return name; };
  const auto printed = [](auto value) { return to_string(value); };
  add_section("calls", calls, itself);
  add_section("buffer_calls", buffer_calls, itself);
  add_section("dtypes", kAllDTypes, printed);
  add_section("ops", kAllOps, printed);
  add_section("input_sizes", kSizeClasses, [](const SizeClass& size) { return size.name; });
  add_section("layouts", kLayoutNames, itself);
  add_section("storage", kStorageNames, itself);
  add_section("waiting", kWaitingNames, itself);
  add_section("features",
              std::array{"0-d input", "dim other than 0", "uneven", "sizes given", "in place",
                         "several mesh dims", "chained", "chained across dims", "wait out of order",
                         "late rank", "any order", "side stream", "check first"},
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
