#include "diagnostics/call_record.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

namespace funcol::detail {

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
