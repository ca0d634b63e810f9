// Unknown keys are refused throughout: a later version may give them a meaning.
#include <array>
#include <memory>

#include "workload/ops.h"
#include "workload/program/checks.h"
#include "workload/program/part_json.h"
#include "workload/program/program_json.h"
#include "workload/program/runner.h"
#include "workload/values_json.h"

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
    if (const absl::Status status = check_input(input); !status.ok()) {
      field.refuse(std::string(status.message()));
    }
    keys.insert(keys.end(), {"layout", "corrupt"});
    if (field.find("data")) {
      input.data =
          read_elements(field[keys.emplace_back("data")], input.dtype, input.stored_shape());
    } else {
      input.fill = field[keys.emplace_back("fill")].choice<Fill>(kFillNames);
      input.seed = field[keys.emplace_back("seed")].integer<uint32_t>();
    }
  }
  field.allow_only(keys);
  return input;
}

Collective read_call(const Field& name) {
  std::array<std::string_view, kCollectiveCount> names;
  for (int call = 0; call < kCollectiveCount; ++call)
    names[call] = traits_of(Collective{call}).name;
  return name.choice<Collective>(names);
}

Step read_step(const Field& field, int ranks) {
  Step step = {.call = read_call(field["call"]),
               .buffers = read_flag(field, "buffers"),
               .mesh_dims = field["mesh_dims"].strings()};
  std::vector<std::string_view> keys = {"call", "buffers", "mesh_dims", "ranks"};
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
                    "lag", "stream", "result_stream", "check_first"});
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
  return part;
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

CaseBody read_program_case(const Field& line, const MeshSpec& mesh) {
  const auto plan = std::make_shared<const Plan>(line.require(Plan::of(read_program(line, mesh))));
  return [plan](const DeviceMesh& devices, int rank, std::optional<int>& /*collectives*/) {
    return run_program(devices, rank, *plan);
  };
}

}  // namespace funcol::tools
