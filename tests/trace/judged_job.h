// The verdict on a made job, and a way to make jobs of blocking collectives.
#pragma once

#include "made_job.h"
#include "support/catch.h"
#include "trace/report.h"

namespace funcol::test {

namespace flight = tools::flight;
using flight::Finding;
using Ranks = std::vector<int>;

struct Judged {
  explicit Judged(const MadeJob& job, const std::map<int, std::string>& replaced = {}) {
    std::vector<flight::Record> records;
    for (int rank = 0; rank < std::ssize(job.ranks); ++rank) {
      if (!job.ranks[rank].has_file) continue;
      records.push_back(
          flight::parse_record(replaced.contains(rank) ? replaced.at(rank) : job.file(rank))
              .value());
      records.back().path = job.name(rank);
    }
    history = flight::merge_records(std::move(records)).value();
    found = flight::find_divergence(history);
    lateness = flight::find_lateness(history);
    text = flight::text_report(history, found, lateness);
  }

  const Judged& finds(Finding finding, const Ranks& culprits) const {
    INFO(text);
    CHECK(found.finding == finding);
    CHECK(found.culprits == culprits);
    return *this;
  }
  const Judged& says(const std::string& words) const {
    INFO(text << "should say: " << words);
    CHECK(contains(text, words));
    return *this;
  }
  int late_rank() const {
    const flight::RankLateness* late = lateness.habitually_late();
    return late != nullptr ? late->rank : -1;
  }

  flight::History history;
  flight::Divergence found;
  flight::Lateness lateness;
  std::string text;
};

// Runs blocking calls in simulated time. A rank stops at the first call that a member misses.
class BlockingRun {
 public:
  explicit BlockingRun(MadeJob& job) : job_(job), now_(job.ranks.size()), halted_(now_.size()) {}

  void compute(int rank, int64_t time) { now_[rank] += time; }
  void halt(int rank) { halted_[rank] = true; }

  // A call that cannot finish stays pending, or ends in `outcome` after `patience`.
  void step(const std::string& group, const std::string& outcome = "", int64_t patience = 0) {
    const std::vector<int64_t> arrivals = now_;
    const std::vector<bool> missing = halted_;
    for (int rank = 0; rank < std::ssize(now_); ++rank) {
      if (missing[rank]) continue;
      for (const int member : job_.members(rank, group)) {
        now_[rank] = std::max(now_[rank], arrivals[member] + 10);
        if (missing[member]) halt(rank);
      }
      MadeCall call{arrivals[rank], now_[rank]};
      if (halted_[rank]) call = {arrivals[rank], arrivals[rank] + patience, outcome};
      if (call.outcome.empty()) call.finished.reset();
      job_.call(rank, group, call);
    }
  }

 private:
  MadeJob& job_;
  std::vector<int64_t> now_;
  std::vector<bool> halted_;
};

}  // namespace funcol::test
