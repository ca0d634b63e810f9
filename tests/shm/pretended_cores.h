// The backend's methods depend on whether ranks outnumber cores. This program answers
// sched_getaffinity and cgroup_cpu_quota itself, so that it meets them all on any machine.
#pragma once

#include "support/ranks.h"

namespace funcol::test {

enum class Cores { kOneEach, kOneForAll, kTwoRanksShareOne };

// As on_ranks, on shared memory.
void on_pretended_cores(Cores cores, int size, RankBody body);

}  // namespace funcol::test
