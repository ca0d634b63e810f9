#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "common/json.h"
#include "workload/layouts/layout_program.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// How many steps of a run had each collective, dtype, layout or other feature. A feature that no
// step had shows as 0.
class Coverage {
 public:
  void add(const Plan& plan);
  // For a valid program.
  void add(const LayoutProgram& program);

  int64_t steps() const { return steps_; }
  std::string table() const;
  Json json() const;

 private:
  int64_t count(std::string_view section, const std::string& row) const;

  // By section and row.
  std::map<std::pair<std::string_view, std::string>, int64_t> counts_;
  int64_t steps_ = 0;
};

}  // namespace funcol::tools
