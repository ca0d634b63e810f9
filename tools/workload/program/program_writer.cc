#include "workload/program/part_json.h"
#include "workload/program/program_json.h"
#include "workload/values_json.h"

namespace funcol::tools {
namespace {

using enum CollectiveTraits::Trait;

Json input_json(const Input& input) {
  Json json = Json::object();
  if (input.link) return json.set("step", input.link->step).set("result", input.link->result);
  json.set("dtype", to_string(input.dtype)).set("shape", input.shape);
  if (input.storage != Storage::kOwned) json.set("storage", name_in(kStorageNames, input.storage));
  if (!input.has_values()) return json;
  if (input.layout != Layout::kContiguous) json.set("layout", name_in(kLayoutNames, input.layout));
  if (input.has_axis()) json.set("axis", input.axis);
  if (input.corrupt) json.set("corrupt", *input.corrupt);
  if (input.data) return json.set("data", elements_json(*input.data));
  return json.set("fill", name_in(kFillNames, input.fill)).set("seed", input.seed);
}

Json step_json(const Step& step) {
  Json json =
      Json::object().set("call", traits_of(step.call).name).set("mesh_dims", step.mesh_dims);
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

Json part_json(const Part& part) {
  Json json = Json::object();
  if (!part.inputs.empty()) json.set("inputs", list_json(part.inputs, input_json));
  if (!part.splits.empty()) json.set("splits", part.splits);
  if (!part.peers.empty()) json.set("peers", part.peers);
  if (part.sizes_given) json.set("sizes_given", true);
  if (part.in_place) json.set("in_place", true);
  if (part.delay_us != 0) json.set("delay_us", part.delay_us);
  if (part.waiting != Waiting::kWait) json.set("waiting", name_in(kWaitingNames, part.waiting));
  if (part.lag != 0) json.set("lag", part.lag);
  if (part.stream != 0) json.set("stream", part.stream);
  if (part.result_stream != 0) json.set("result_stream", part.result_stream);
  if (part.check_first) json.set("check_first", true);
  return json;
}

std::string program_line(const Program& program, std::string_view id) {
  return Json::object()
      .set("format", kCaseFormat)
      .set("id", id)
      .set("mesh", mesh_json(program.mesh))
      .set("op", "program")
      .set("steps", list_json(program.steps, step_json))
      .text();
}

}  // namespace funcol::tools
