#include "bench/measure.h"

#include <algorithm>
#include <array>
#include <memory>

#include "base/deadline.h"
#include "base/status.h"
#include "bench/packing.h"

namespace funcol::tools::bench {
namespace {

using detail::monotonic_now;

// Makes that many calls and then waits once.
absl::StatusOr<Measurement> time_batch(Form& form, int calls) {
  const absl::Duration start = monotonic_now();
  for (int call = 0; call < calls; ++call) FUNCOL_RETURN_IF_ERROR(form.call());
  const absl::Duration launched = monotonic_now();
  FUNCOL_RETURN_IF_ERROR(form.drain());
  const absl::Duration drained = monotonic_now();
  FUNCOL_RETURN_IF_ERROR(form.certify());
  return Measurement{.seconds = absl::ToDoubleSeconds(drained - start) / calls,
                     .host_seconds = absl::ToDoubleSeconds(launched - start) / calls};
}

absl::StatusOr<Measurement> time_on_this_rank(Form& form, const Setting& setting,
                                              const Repeats& repeats) {
  FUNCOL_RETURN_IF_ERROR(form.fill(/*round=*/0));
  // Calls in flight each hold memory and events, so on a GPU only a whole batch fills the caches.
  const int warmup_calls = setting.site.device.is_cpu() ? 1 : repeats.iterations;
  for (int warmup = 0; warmup < repeats.warmups; ++warmup) {
    FUNCOL_RETURN_IF_ERROR(time_batch(form, warmup_calls).status());
  }
  FUNCOL_RETURN_IF_ERROR(setting.group.barrier().wait());
  FUNCOL_ASSIGN_OR_RETURN(const Measurement timed, time_batch(form, repeats.iterations));
  // So that no rank's checking takes a core from one that is still being timed.
  FUNCOL_RETURN_IF_ERROR(setting.group.barrier().wait());
  return timed;
}

absl::StatusOr<int64_t> wrong_on_this_rank(Form& form, const Setting& setting,
                                           const Repeats& repeats) {
  const bool damages = repeats.corrupt && setting.group.rank() == setting.trial.root;
  int64_t wrong = 0;
  for (int round = 1; round <= repeats.checks; ++round) {
    FUNCOL_RETURN_IF_ERROR(form.fill(round));
    FUNCOL_RETURN_IF_ERROR(time_batch(form, 1).status());
    if (!form.has_result()) continue;
    FUNCOL_ASSIGN_OR_RETURN(Bytes result, form.result());
    if (damages && !result.empty()) result.back() ^= std::byte{0x40};
    wrong += form.wrong_in(result, round);
  }
  return wrong;
}

absl::StatusOr<Measurement> measure_form(const std::unique_ptr<Form>& form, const Setting& setting,
                                         const Repeats& repeats) {
  const ProcessGroup& group = setting.group;
  FUNCOL_ASSIGN_OR_RETURN(const Measurement own, time_on_this_rank(*form, setting, repeats));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t wrong, wrong_on_this_rank(*form, setting, repeats));
  std::array<double, 3> totals = {own.seconds, own.host_seconds, static_cast<double>(wrong)};
  FUNCOL_RETURN_IF_ERROR(
      group.all_reduce(as_buffer(totals), as_buffer(totals), ReduceOp::kSum).wait());
  Measurement measurement{.seconds = totals[0] / group.size(),
                          .host_seconds = totals[1] / group.size()};
  // The sum comes from the very code being checked, so it may not hide this rank's own count.
  if (repeats.checks > 0) measurement.wrong = std::max(wrong, static_cast<int64_t>(totals[2]));
  return measurement;
}

}  // namespace

absl::StatusOr<Row> measure(const Setting& setting, const Repeats& repeats, DirectNccl* nccl) {
  const Trial& trial = setting.trial;
  const auto measured = [&](const std::unique_ptr<Form>& form) {
    return measure_form(form, setting, repeats);
  };
  Row row{.trial = trial};
  FUNCOL_ASSIGN_OR_RETURN(row.out_of_place, measured(out_of_place_form(setting)));
  if (trial.traits().has_in_place_call) {
    FUNCOL_ASSIGN_OR_RETURN(row.in_place, measured(in_place_form(setting)));
  }
  if (nccl != nullptr && nccl->has(trial)) {
    FUNCOL_ASSIGN_OR_RETURN(row.direct, measured(direct_form(setting, *nccl)));
  }
  if (!setting.site.device.is_cpu() && packed_bytes(trial) > 0) {
    FUNCOL_ASSIGN_OR_RETURN(row.packing, measured(packing_form(setting)));
    FUNCOL_ASSIGN_OR_RETURN(row.device_copy, measured(device_copy_form(setting)));
  }
  return row;
}

}  // namespace funcol::tools::bench
