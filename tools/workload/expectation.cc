#include "workload/expectation.h"

#include "workload/compare.h"
#include "workload/values_json.h"

namespace funcol::tools {

Expectation::Expectation(const Field& line, int ranks) {
  if (const std::optional<Field> error = line.find("error")) {
    error->choice<int>({"invalid_argument"});
    if (line.find("expect")) line.refuse(R"(a case has "expect" or "error", not both)");
    return;
  }
  results_ = read_tensor_lists(line["expect"], read_dtype(line["dtype"]), ranks);
  if (const std::optional<Field> tolerance = line.find("tolerance")) {
    tolerance_ = tolerance->number();
    if (tolerance_ < 0) tolerance->refuse("is negative");
  }
}

absl::Status Expectation::check(const absl::StatusOr<Tensors>& outcome, int rank,
                                Device device) const {
  if (is_refusal()) {
    if (absl::IsInvalidArgument(outcome.status())) return absl::OkStatus();
    return wrong_result("expected INVALID_ARGUMENT, got ", outcome.status());
  }
  FUNCOL_RETURN_IF_ERROR(outcome.status());
  const std::vector<Array>& wanted = results_[rank];
  if (outcome->size() != wanted.size()) {
    return wrong_result("got ", outcome->size(), " tensors, expected ", wanted.size());
  }
  for (size_t index = 0; index < wanted.size(); ++index) {
    const absl::Status status =
        compare((*outcome)[index], wanted[index], device, {.tolerance = tolerance_});
    if (!status.ok()) return detail::with_context(status, detail::text("result ", index));
  }
  return absl::OkStatus();
}

}  // namespace funcol::tools
