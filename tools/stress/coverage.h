#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/json.h"
#include "workload/layouts/layout_program.h"
#include "workload/program/plan.h"

namespace funcol::tools {

// How many steps of a run had each collective, dtype, layout or other feature. A feature that no
// step had shows as 0.
class Coverage {
 public:
  Coverage();

  void add(const Plan& plan);
  // For a valid program.
  void add(const LayoutProgram& program);

  int64_t steps() const { return steps_; }
  std::string table() const;
  Json json() const;

 private:
  struct Row {
    std::string name;
    int64_t steps = 0;
    // So that a step counts once, however many of its ranks have the feature.
    int64_t last_step = -1;
  };
  struct Section {
    std::string_view name;
    std::vector<Row> rows;
  };

  void add_step(const Plan& plan, int index);
  void add_part(const Plan& plan, int index, int rank);
  void add_layout_step(const LayoutProgram& program, const std::vector<Stage>& stages, int index);
  void add_placements(const LayoutProgram& program, const LayoutStep& step, const Stage& stage);
  void count(std::string_view section, std::string_view name);

  std::vector<Section> sections_;
  int64_t steps_ = 0;
};

}  // namespace funcol::tools
