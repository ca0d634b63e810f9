// What a comparison of funcol with its peers measured, and the report of it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "mailbox.h"

namespace funcol::tools::speed {

// Microseconds in each turn. All libraries have the same number of turns at a cell.
using Turns = std::vector<double>;

struct LibraryTimes {
  std::string name = {};
  // For each of the comparison's cells.
  std::vector<Turns> turns = {};
};

struct Comparison {
  // Markdown: the ratios of each cell, and then their geometric means and the worst of them.
  std::string tables() const;
  // A line for each cell: its collective and bytes, and the median microseconds of the fastest
  // peer, of `own` and of `borrowed`.
  std::string times() const;

  // Each collective at each of the same sizes.
  std::vector<Cell> cells = {};
  LibraryTimes own = {};
  LibraryTimes borrowed = {};
  // At least one.
  std::vector<LibraryTimes> peers = {};
};

}  // namespace funcol::tools::speed
