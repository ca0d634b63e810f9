// Unknown keys are refused throughout: a later version may give them a meaning.
#include "workload/layouts/layout_json.h"

#include <algorithm>

#include "workload/program/program_json.h"

namespace funcol::tools {
namespace {

// What each rank does, from an optional list that has an entry for each.
template <class Read>
auto read_ranks(const Field& object, int ranks, Read read) {
  const std::optional<Field> list = object.find("ranks");
  return list ? list->for_each_of(ranks).list(read) : std::vector<decltype(read(object))>(ranks);
}

template <class T>
void set_ranks(Json& object, const std::vector<T>& entries, Json (*write)(const T&)) {
  if (std::ranges::count(entries, T()) == std::ssize(entries)) return;
  object.set("ranks", list_json(entries, write));
}

Holding read_holding(const Field& field) {
  Holding holding = {.stream = read_stream(field, "stream"),
                     .result_stream = read_stream(field, "result_stream")};
  std::vector<std::string_view> keys = {"storage", "layout", "stream", "result_stream"};
  if (const auto name = field.find("storage"))
    holding.storage = name->choice<Storage>(kStorageNames);
  if (const auto name = field.find("layout")) holding.layout = name->choice<Layout>(kLayoutNames);
  if (holding.has_axis()) holding.axis = field[keys.emplace_back("axis")].integer();
  field.allow_only(keys);
  return holding;
}

Json holding_json(const Holding& holding) {
  Json json = Json::object();
  set_name(json, "storage", kStorageNames, holding.storage);
  set_name(json, "layout", kLayoutNames, holding.layout);
  if (holding.has_axis()) json.set("axis", holding.axis);
  if (holding.stream != 0) json.set("stream", holding.stream);
  if (holding.result_stream != 0) json.set("result_stream", holding.result_stream);
  return json;
}

LayoutStep read_layout_step(const Field& field, int ranks) {
  LayoutStep step = {.call = field["call"].choice<LayoutCall>(kLayoutCallNames)};
  std::vector<std::string_view> keys = {"call", "ranks"};
  std::vector<std::string_view> rank_keys = {"delay_us"};
  if (step.takes_placements()) {
    step.placements = read_placements(field[keys.emplace_back("placements")]);
    if (const auto mesh = field.find(keys.emplace_back("mesh"))) {
      mesh->allow_only({"shape", "names", "ranks"});
      step.mesh = read_mesh(*mesh, ranks);
    }
  }
  if (step.call == LayoutCall::kFromLocal) {
    step.agree = field[keys.emplace_back("agree")].boolean();
    step.shape_given = field[keys.emplace_back("shape_given")].boolean();
    if (const auto given = field.find(keys.emplace_back("sizes_given"))) {
      step.sizes_given = given->boolean();
    }
  } else {
    rank_keys.insert(rank_keys.end(), {"waiting", "lag", "check_first"});
  }
  if (step.call == LayoutCall::kRedistribute) {
    step.in_list = read_flag(field, keys.emplace_back("in_list"));
  }
  if (step.call == LayoutCall::kDistribute)
    step.source = field[keys.emplace_back("source")].integer();
  if (step.call == LayoutCall::kUnshard) step.kept = field[keys.emplace_back("kept")].string();
  if (!step.starts()) {
    step.input = field[keys.emplace_back("input")].integer();
    if (const auto name = field.find(keys.emplace_back("dtype"))) step.cast = read_dtype(*name);
    if (!step.saves()) step.any_order = read_flag(field, keys.emplace_back("any_order"));
  }
  field.allow_only(keys);
  step.parts = read_ranks(field, ranks, [&](const Field& part) {
    part.allow_only(rank_keys);
    return read_part(part);
  });
  return step;
}

Json placement_json(const Placement& placement) { return to_string(placement); }

Json layout_step_json(const LayoutStep& step) {
  Json json = Json::object({{"call", step.name()}});
  if (!step.starts()) json.set("input", step.input);
  if (step.in_list) json.set("in_list", true);
  if (step.mesh) json.set("mesh", mesh_json(*step.mesh));
  if (step.takes_placements()) json.set("placements", list_json(step.placements, placement_json));
  if (step.call == LayoutCall::kFromLocal) {
    json.set("agree", step.agree).set("shape_given", step.shape_given);
    if (!step.sizes_given) json.set("sizes_given", false);
  }
  if (step.call == LayoutCall::kDistribute) json.set("source", step.source);
  if (step.call == LayoutCall::kUnshard) json.set("kept", step.kept);
  if (step.cast) json.set("dtype", to_string(*step.cast));
  if (step.any_order) json.set("any_order", true);
  set_ranks(json, step.parts, part_json);
  return json;
}

}  // namespace

std::string program_line(const LayoutProgram& program, std::string_view id) {
  Json tensor = Json::object({{"dtype", to_string(program.dtype)}, {"shape", program.shape}});
  if (program.repeated_dim) tensor.set("repeated_dim", *program.repeated_dim);
  set_values(tensor, program);
  set_ranks(tensor, program.holdings, holding_json);
  Json line = case_json(id, program.mesh, "layout_program");
  return line.set("tensor", tensor).set("steps", list_json(program.steps, layout_step_json)).text();
}

LayoutProgram read_layout_program(const Field& line, const MeshSpec& mesh) {
  const Field tensor = line["tensor"];
  LayoutProgram program = {
      .mesh = mesh, .dtype = read_dtype(tensor["dtype"]), .shape = read_shape(tensor["shape"])};
  if (const auto dim = tensor.find("repeated_dim")) program.repeated_dim = dim->integer();
  if (const auto element = tensor.find("corrupt")) program.corrupt = element->integer<int64_t>();
  program.holdings = read_ranks(tensor, mesh.size(), read_holding);
  program.steps =
      steps_in(line).list([&](const Field& step) { return read_layout_step(step, mesh.size()); });
  line.require(stages_of(program));

  std::vector<std::string_view> keys = {"dtype", "shape", "repeated_dim", "corrupt", "ranks"};
  read_values(tensor, program.terms().stored_shape(), program, keys);
  tensor.allow_only(keys);
  return program;
}

}  // namespace funcol::tools
