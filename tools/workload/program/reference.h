#pragma once

#include <deque>

#include "workload/array.h"
#include "workload/program/fill.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// The serial reference for collectives, in stress programs and fault trials alike. It calls no
// backend and none of the library's kernels.
class Reference {
 public:
  explicit Reference(const Plan& plan, Damage damage = Damage::kIgnored)
      : plan_(plan), damage_(damage) {}

  // For a result that is not meta. The array lives as long as this object.
  const Array& result(int step, int rank, int index);
  // After this, `result` changes nothing, and so several threads may call it.
  void compute_all();

 private:
  struct Known {
    int step;
    const Recipe* recipe;
    Array values;
  };

  Array compute(int step, const Recipe& recipe);

  const Plan& plan_;
  Damage damage_;
  // Found by recipe, since a group's members often share a recipe.
  std::deque<Known> known_;
};

}  // namespace funcol::tools
