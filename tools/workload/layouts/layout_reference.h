#pragma once

#include <vector>

#include "workload/layouts/layout_program.h"
#include "workload/program/fill.h"

namespace funcol::tools {

// The tensors of LayoutProgram::terms, one by one.
std::vector<Array> first_terms(const LayoutProgram& program, Damage damage);

// Works out every step on whole tensors, serially. The reference calls nothing of the library, and
// the constructor's arguments must outlive it.
class LayoutReference {
 public:
  LayoutReference(const LayoutProgram& program, const std::vector<Stage>& stages,
                  Damage damage = Damage::kIgnored);

  // What a rank holds after a step.
  Array local(int step, int rank) const;

 private:
  const LayoutProgram& program_;
  const std::vector<Stage>& stages_;
  // For each step, a global tensor for each place along its Partial dims.
  std::vector<std::vector<Array>> terms_;
};

}  // namespace funcol::tools
