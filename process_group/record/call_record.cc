#include "record/call_record.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/time/clock.h>

#include "runtime/operation.h"

namespace funcol::detail {

void CallRecord::fill(const CallOrigin& origin, const Operation& operation,
                      const absl::Status* ending) {
  name = operation.call().name.text;
  where = operation.call().where;
  if (group != origin.group) group = origin.group;
  sender = origin.sender;
  receiver = origin.receiver;
  progress = operation.queued.progress;
  operands.count = 0;
  operands.bytes = 0;
  operation.sketch(operands);
  finished_ns = ending != nullptr ? absl::GetCurrentTimeNanos() : 0;
  outcome = ending != nullptr ? ending->code() : absl::StatusCode::kOk;
  refused = operation.role() == Operation::Role::kRefusal;
  if (ending != nullptr && ending->ok() && !refused) {
    arguments.clear();
  } else {
    arguments = operation.brief_arguments();
  }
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
