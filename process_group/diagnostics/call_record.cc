#include "diagnostics/call_record.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include "runtime/operation.h"

namespace funcol::detail {

void CallRecord::fill(const CallOrigin& origin, const Operation& operation,
                      const absl::Status* ending) {
  fill_success(origin, operation.call().name.text, operation.call().where,
               operation.queued.progress);
  operands.count = 0;
  operands.bytes = 0;
  operation.sketch(operands);
  if (operation.queued.waited) {
    was_awaited = true;
    waited = *operation.queued.waited;
  }
  refused = operation.role() == Operation::Role::kRefusal;
  if (ending != nullptr && ending->ok() && !refused) return;
  if (ending != nullptr) outcome = ending->code();
  arguments = operation.brief_arguments();
}

std::string CallRecord::describe_arguments() const {
  if (!arguments.empty() || operands.count == 0) return arguments;
  const auto lengths = absl::MakeSpan(operands.lengths).subspan(0, operands.ndim);
  std::string summary =
      absl::StrCat(std::string(to_string(operands.dtype)), "[", absl::StrJoin(lengths, ", "),
                   lengths.size() < operands.ndim ? ", ...]" : "]");
  if (operands.count > 1) absl::StrAppend(&summary, " and ", operands.count - 1, " more");
  if (reduces(progress.pattern)) {
    absl::StrAppend(&summary, ", ", std::string(to_string(progress.op)));
  }
  if (has_root(progress.pattern)) absl::StrAppend(&summary, ", root ", progress.root);
  return summary;
}

}  // namespace funcol::detail
