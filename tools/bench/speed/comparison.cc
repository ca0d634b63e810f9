#include "comparison.h"

#include <absl/types/span.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "markdown.h"

namespace funcol::tools::speed {
namespace {

using bench::decimal;
using bench::median;
using detail::text;
using Peers = absl::Span<const LibraryTimes>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// For each cell, the fastest peer's time over funcol's. Times are divided within a turn, so that a
// change in the machine's speed between turns cancels out.
std::vector<double> speedups(const LibraryTimes& funcol, Peers peers) {
  std::vector<double> least(funcol.turns.size(), kInfinity);
  for (const LibraryTimes& peer : peers) {
    for (size_t cell = 0; cell < least.size(); ++cell) {
      std::vector<double> ratios = peer.turns[cell];
      std::ranges::transform(ratios, funcol.turns[cell], ratios.begin(), std::divides());
      least[cell] = std::min(least[cell], median(ratios));
    }
  }
  return least;
}

std::string mean_and_worst(const std::vector<double>& ratios) {
  double logarithms = 0;
  for (const double ratio : ratios) logarithms += std::log(ratio);
  return text(decimal(std::exp(logarithms / static_cast<double>(ratios.size()))), ", ",
              decimal(std::ranges::min(ratios)));
}

}  // namespace

std::string Comparison::tables() const {
  bench::Cells names = {"Collective"};
  for (const Cell& cell : cells) {
    if (cell.collective == cells.front().collective) names.push_back(size_name(cell.bytes));
  }
  std::string markdown = markdown_heading(names);
  const std::vector<double> own_ratios = speedups(own, peers);
  const std::vector<double> borrowed_ratios = speedups(borrowed, peers);
  for (size_t cell = 0; cell < cells.size();) {
    bench::Cells row = {text(traits_of(cells[cell].collective).bench_name)};
    for (; row.size() < names.size(); ++cell) {
      row.push_back(text(decimal(own_ratios[cell]), " / ", decimal(borrowed_ratios[cell])));
    }
    markdown += markdown_row(row);
  }

  markdown += markdown_heading({"Geometric mean, and the worst cell", own.name, borrowed.name});
  const auto summarise = [&](const std::string& name, Peers among) {
    markdown += markdown_row({"Against " + name, mean_and_worst(speedups(own, among)),
                              mean_and_worst(speedups(borrowed, among))});
  };
  if (peers.size() > 1) summarise("the fastest MPI in each cell", peers);
  for (const LibraryTimes& peer : peers) summarise(peer.name, {&peer, 1});
  return markdown;
}

std::string Comparison::times() const {
  std::string lines;
  for (size_t cell = 0; cell < cells.size(); ++cell) {
    double fastest = kInfinity;
    for (const LibraryTimes& peer : peers) fastest = std::min(fastest, median(peer.turns[cell]));
    lines += text(traits_of(cells[cell].collective).bench_name, ' ', cells[cell].bytes, ' ',
                  fastest, ' ', median(own.turns[cell]), ' ', median(borrowed.turns[cell]), '\n');
  }
  return lines;
}

}  // namespace funcol::tools::speed
