// The consumer's side of DLPack.
#pragma once

#include <memory>
#include <type_traits>

#include "../../funcol/tensor/dlpack_abi.h"
#include "support/checks.h"

namespace funcol::test {

// The fields of an export, whose deleter runs when the last copy goes.
template <class Managed>
auto consume(const absl::StatusOr<Managed*>& exported,
             SourceLocation where = SourceLocation::current()) {
  Managed* managed = ok(exported, where);
  auto* fields = detail::dlpack::fields_of(managed);
  return std::shared_ptr<std::remove_pointer_t<decltype(fields)>>(
      fields, [managed](auto* self) { self->deleter(managed); });
}

}  // namespace funcol::test
