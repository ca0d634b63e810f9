#include "bench/measure.h"

#include <algorithm>
#include <array>
#include <vector>

#include "base/deadline.h"
#include "base/status.h"
#include "bench/values.h"

namespace funcol::tools::bench {
namespace {

using Bytes = absl::Span<const std::byte>;

constexpr std::byte kUnwritten{0xA5};

// The functional call, on a tensor of funcol's own, giving a new tensor each time.
class OutOfPlace {
 public:
  OutOfPlace(const Trial& trial, const ProcessGroup& group) : trial_(trial), group_(group) {}

  absl::Status fill(int round) {
    result_ = {};
    input_ = {};
    FUNCOL_ASSIGN_OR_RETURN(input_, Tensor::empty({trial_.input_count()}, trial_.dtype));
    FUNCOL_ASSIGN_OR_RETURN(const absl::Span<std::byte> bytes, input_.mutable_bytes());
    fill_input(trial_, group_.rank(), round, bytes);
    return absl::OkStatus();
  }

  absl::Status call() {
    result_ = {};
    FUNCOL_ASSIGN_OR_RETURN(result_, call_out_of_place(trial_, input_, group_).wait());
    return absl::OkStatus();
  }

  absl::StatusOr<Bytes> result() const { return result_.bytes(); }

 private:
  const Trial& trial_;
  const ProcessGroup& group_;
  Tensor input_;
  Tensor result_;
};

// The buffer call, on the caller's memory, with the smaller buffer this rank's part of the larger.
class InPlace {
 public:
  InPlace(const Trial& trial, const ProcessGroup& group)
      : trial_(trial),
        group_(group),
        memory_(trial.bytes()),
        input_(part(trial.input_count())),
        output_(part(trial.output_count())) {}

  absl::Status fill(int round) {
    std::fill(memory_.begin(), memory_.end(), kUnwritten);
    fill_input(trial_, group_.rank(), round, bytes_of(input_));
    return absl::OkStatus();
  }

  absl::Status call() { return call_in_place(trial_, input_, output_, group_).wait(); }

  absl::StatusOr<Bytes> result() const { return Bytes(bytes_of(output_)); }

 private:
  Buffer part(int64_t count) {
    const int64_t bytes = count * element_size(trial_.dtype);
    const int64_t offset = bytes == trial_.bytes() ? 0 : group_.rank() * bytes;
    return {memory_.data() + offset, count, trial_.dtype};
  }

  static absl::Span<std::byte> bytes_of(Buffer buffer) {
    return {static_cast<std::byte*>(buffer.data),
            static_cast<size_t>(buffer.count * element_size(buffer.dtype))};
  }

  const Trial& trial_;
  const ProcessGroup& group_;
  std::vector<std::byte> memory_;
  Buffer input_;
  Buffer output_;
};

template <class Form>
absl::StatusOr<double> seconds_per_call(Form& form, const Repeats& repeats,
                                        const ProcessGroup& group) {
  FUNCOL_RETURN_IF_ERROR(form.fill(/*round=*/0));
  for (int call = 0; call < repeats.warmups; ++call) FUNCOL_RETURN_IF_ERROR(form.call());
  FUNCOL_RETURN_IF_ERROR(group.barrier().wait());
  const absl::Duration start = detail::monotonic_now();
  for (int call = 0; call < repeats.iterations; ++call) FUNCOL_RETURN_IF_ERROR(form.call());
  const absl::Duration elapsed = detail::monotonic_now() - start;
  // So that no rank's checking takes a core from one that is still being timed.
  FUNCOL_RETURN_IF_ERROR(group.barrier().wait());
  return absl::ToDoubleSeconds(elapsed) / repeats.iterations;
}

std::vector<std::byte> damaged_copy(Bytes result) {
  std::vector<std::byte> copy(result.begin(), result.end());
  if (!copy.empty()) copy.back() ^= std::byte{0x40};
  return copy;
}

template <class Form>
absl::StatusOr<int64_t> wrong_on_this_rank(Form& form, const Trial& trial, const Repeats& repeats,
                                           int rank) {
  int64_t wrong = 0;
  for (int check = 0; check < repeats.checks; ++check) {
    const int round = check + 1;
    FUNCOL_RETURN_IF_ERROR(form.fill(round));
    FUNCOL_RETURN_IF_ERROR(form.call());
    if (!trial.has_result_on(rank)) continue;
    FUNCOL_ASSIGN_OR_RETURN(const Bytes result, form.result());
    wrong += repeats.corrupt && rank == trial.root
                 ? count_wrong(trial, rank, round, damaged_copy(result))
                 : count_wrong(trial, rank, round, result);
  }
  return wrong;
}

template <class Form>
absl::StatusOr<Measurement> measure_form(const Trial& trial, const Repeats& repeats,
                                         const ProcessGroup& group) {
  Form form(trial, group);
  FUNCOL_ASSIGN_OR_RETURN(const double seconds, seconds_per_call(form, repeats, group));
  FUNCOL_ASSIGN_OR_RETURN(const int64_t wrong,
                          wrong_on_this_rank(form, trial, repeats, group.rank()));
  std::array<double, 2> totals = {seconds, static_cast<double>(wrong)};
  FUNCOL_RETURN_IF_ERROR(
      group.all_reduce(as_buffer(totals), as_buffer(totals), ReduceOp::kSum).wait());
  Measurement measurement{.seconds = totals[0] / group.size()};
  // The sum comes from the very code being checked, so it may not hide this rank's own count.
  if (repeats.checks > 0) measurement.wrong = std::max(wrong, static_cast<int64_t>(totals[1]));
  return measurement;
}

}  // namespace

absl::StatusOr<Row> measure(const Trial& trial, const Repeats& repeats, const ProcessGroup& group) {
  FUNCOL_ASSIGN_OR_RETURN(const Measurement out_of_place,
                          measure_form<OutOfPlace>(trial, repeats, group));
  Row row{.trial = trial, .out_of_place = out_of_place};
  if (trial.traits().has_in_place_call) {
    FUNCOL_ASSIGN_OR_RETURN(row.in_place, measure_form<InPlace>(trial, repeats, group));
  }
  return row;
}

}  // namespace funcol::tools::bench
