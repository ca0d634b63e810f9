// The lines before and after the table, in the form that readers of nccl-tests' output parse.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

#include "bench/nccl_tests/flags.h"
#include "bench/nccl_tests/ranks.h"
#include "common/platform.h"

namespace funcol::tools::bench::nccl_tests {

// Every rank calls this, since the header lists each rank's process and device.
absl::StatusOr<std::string> make_header(const Flags& flags, const LocalRanks& ranks,
                                        const ProcessGroup& world, const Platform& platform,
                                        Collective collective);

std::string make_footer(const Flags& flags, int64_t wrong, double bus_bandwidth);

// Says that the figures are not a GPU's, and why.
std::string host_notice(const LocalRanks& ranks);

// Whether the mean bus bandwidth is under nine tenths of NCCL_TESTS_MIN_BW.
bool is_too_slow(const Flags& flags, double bus_bandwidth);

}  // namespace funcol::tools::bench::nccl_tests
