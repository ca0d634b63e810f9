// Unknown keys are refused throughout: a later version may give them a meaning.
#include "workload/program/program_json.h"

#include "workload/program/checks.h"

namespace funcol::tools {
namespace {

using enum CollectiveTraits::Trait;

constexpr int kMaxDelayUs = 60'000'000;
constexpr int kMaxSteps = 1000;

Input read_input(const Field& field) {
  if (field.find("step")) {
    field.allow_only({"step", "result"});
    return {.link = Link{field["step"].integer(), field["result"].integer()}};
  }
  Input input = {.dtype = read_dtype(field["dtype"]), .shape = read_shape(field["shape"])};
  if (const auto name = field.find("storage")) input.storage = name->choice<Storage>(kStorageNames);
  std::vector<std::string_view> keys = {"dtype", "shape", "storage"};
  if (input.has_values()) {
    if (const auto name = field.find("layout")) input.layout = name->choice<Layout>(kLayoutNames);
    if (input.has_axis()) input.axis = field[keys.emplace_back("axis")].integer();
    if (const auto element = field.find("corrupt")) input.corrupt = element->integer<int64_t>();
    if (const auto name = field.find("stored_as")) input.stored_as = read_dtype(*name);
    if (const absl::Status status = check_input(input); !status.ok()) {
      field.refuse(std::string(status.message()));
    }
    keys.insert(keys.end(), {"layout", "corrupt", "stored_as"});
    read_values(field, input.stored_shape(), input, keys);
  }
  field.allow_only(keys);
  return input;
}

Json input_json(const Input& input) {
  Json json = Json::object();
  if (input.link) return json.set("step", input.link->step).set("result", input.link->result);
  json.set("dtype", to_string(input.dtype)).set("shape", input.shape);
  set_name(json, "storage", kStorageNames, input.storage);
  if (!input.has_values()) return json;
  set_name(json, "layout", kLayoutNames, input.layout);
  if (input.has_axis()) json.set("axis", input.axis);
  if (input.stored_as) json.set("stored_as", to_string(*input.stored_as));
  return set_values(json, input);
}

Delivery read_delivery(const Field& field) {
  field.allow_only({"tag", "turn", "any_rank", "room"});
  Delivery delivery = {.any_rank = read_flag(field, "any_rank")};
  if (const auto tag = field.find("tag")) delivery.tag = tag->integer();
  if (const auto turn = field.find("turn")) delivery.turn = turn->integer();
  if (const auto room = field.find("room")) delivery.room = room->integer();
  return delivery;
}

Json delivery_json(const Delivery& delivery) {
  Json json = Json::object();
  if (delivery.tag != 0) json.set("tag", delivery.tag);
  if (delivery.turn != 0) json.set("turn", delivery.turn);
  if (delivery.any_rank) json.set("any_rank", true);
  if (delivery.room) json.set("room", *delivery.room);
  return json;
}

Step read_step(const Field& field, int ranks) {
  Step step = {.call = static_cast<Collective>(read_row(field["call"], kCollectiveTable)),
               .buffers = read_flag(field, "buffers"),
               .mesh_dims = field["mesh_dims"].strings()};
  std::vector<std::string_view> keys = {"call", "buffers", "mesh_dims", "subgroup", "ranks"};
  if (const auto name = field.find("subgroup")) step.subgroup = name->string();
  if (has(step.call, kReduces)) {
    step.op = read_reduce_op(field[keys.emplace_back("reduce_op")]);
    step.any_order = read_flag(field, keys.emplace_back("any_order"));
  }
  if (has(step.call, kTakesDim)) step.dim = field[keys.emplace_back("dim")].integer();
  if (has(step.call, kRooted)) step.root = field[keys.emplace_back("root")].integer();
  if (has(step.call, kMayBeUneven)) step.uneven = read_flag(field, keys.emplace_back("uneven"));
  if (step.call == Collective::kPermute) {
    step.destinations = field[keys.emplace_back("destinations")].integers();
  }
  field.allow_only(keys);
  step.parts = field["ranks"].for_each_of(ranks).list(read_part);
  return step;
}

Json step_json(const Step& step) {
  Json json = Json::object({{"call", traits_of(step.call).name}, {"mesh_dims", step.mesh_dims}});
  if (!step.subgroup.empty()) json.set("subgroup", step.subgroup);
  if (step.buffers) json.set("buffers", true);
  if (has(step.call, kReduces)) json.set("reduce_op", to_string(step.op));
  if (step.any_order) json.set("any_order", true);
  if (has(step.call, kTakesDim)) json.set("dim", step.dim);
  if (has(step.call, kRooted)) json.set("root", step.root);
  if (step.uneven) json.set("uneven", true);
  if (step.call == Collective::kPermute) json.set("destinations", step.destinations);
  return json.set("ranks", list_json(step.parts, part_json));
}

}  // namespace

bool read_flag(const Field& object, std::string_view key) {
  const std::optional<Field> flag = object.find(key);
  return flag && flag->boolean();
}

int read_stream(const Field& object, std::string_view key) {
  const std::optional<Field> number = object.find(key);
  return number ? number->integer(0, kStreamCount - 1) : 0;
}

Part read_part(const Field& field) {
  field.allow_only({"inputs", "splits", "peers", "sizes_given", "in_place", "delay_us", "waiting",
                    "lag", "stream", "result_stream", "check_first", "same_stream", "premultiplier",
                    "deliveries", "one_at_a_time", "timeout_from_wait", "list", "any_shape"});
  Part part;
  if (const auto inputs = field.find("inputs")) part.inputs = inputs->list(read_input);
  if (const auto splits = field.find("splits")) part.splits = splits->integers<int64_t>();
  if (const auto peers = field.find("peers")) part.peers = peers->integers();
  part.sizes_given = read_flag(field, "sizes_given");
  part.in_place = read_flag(field, "in_place");
  if (const auto delay = field.find("delay_us")) part.delay_us = delay->integer(0, kMaxDelayUs);
  if (const auto name = field.find("waiting")) part.waiting = name->choice<Waiting>(kWaitingNames);
  if (const auto lag = field.find("lag")) part.lag = lag->integer(0, kMaxSteps);
  part.stream = read_stream(field, "stream");
  part.result_stream = read_stream(field, "result_stream");
  part.check_first = read_flag(field, "check_first");
  part.same_stream = read_flag(field, "same_stream");
  if (const auto factor = field.find("premultiplier")) part.premultiplier = factor->number();
  if (const auto all = field.find("deliveries")) part.deliveries = all->list(read_delivery);
  part.one_at_a_time = read_flag(field, "one_at_a_time");
  part.any_shape = read_flag(field, "any_shape");
  part.timeout_from_wait = read_flag(field, "timeout_from_wait");
  if (const auto name = field.find("list")) part.list = name->choice<ListForm>(kListFormNames);
  return part;
}

Json part_json(const Part& part) {
  Json json = Json::object();
  if (!part.inputs.empty()) json.set("inputs", list_json(part.inputs, input_json));
  if (!part.splits.empty()) json.set("splits", part.splits);
  if (!part.peers.empty()) json.set("peers", part.peers);
  if (part.sizes_given) json.set("sizes_given", true);
  if (part.in_place) json.set("in_place", true);
  if (part.delay_us != 0) json.set("delay_us", part.delay_us);
  set_name(json, "waiting", kWaitingNames, part.waiting);
  if (part.lag != 0) json.set("lag", part.lag);
  if (part.stream != 0) json.set("stream", part.stream);
  if (part.result_stream != 0) json.set("result_stream", part.result_stream);
  if (part.check_first) json.set("check_first", true);
  if (part.same_stream) json.set("same_stream", true);
  if (part.premultiplier) json.set("premultiplier", *part.premultiplier);
  if (!part.deliveries.empty()) json.set("deliveries", list_json(part.deliveries, delivery_json));
  if (part.one_at_a_time) json.set("one_at_a_time", true);
  if (part.timeout_from_wait) json.set("timeout_from_wait", true);
  set_name(json, "list", kListFormNames, part.list);
  if (part.any_shape) json.set("any_shape", true);
  return json;
}

Field steps_in(const Field& line) {
  Field steps = line["steps"];
  if (steps.size() == 0 || steps.size() > kMaxSteps) {
    steps.refuse("a program has 1 to " + std::to_string(kMaxSteps) + " steps");
  }
  for (const char* key : {"expect", "error", "tolerance"}) {
    if (const auto field = line.find(key)) field->refuse("a program's results are computed");
  }
  return steps;
}

Program read_program(const Field& line, const MeshSpec& mesh) {
  return {mesh,
          steps_in(line).list([&](const Field& step) { return read_step(step, mesh.size()); })};
}

std::string program_line(const Program& program, std::string_view id) {
  return case_json(id, program.mesh, "program")
      .set("steps", list_json(program.steps, step_json))
      .text();
}

}  // namespace funcol::tools
