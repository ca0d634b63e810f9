// The GPU kernel that packs strided tensors, and the plain copy that it is measured against.
#pragma once

#include <cstdint>
#include <memory>

#include "bench/forms.h"

namespace funcol::tools::bench {

// How many bytes both move for this trial, or 0 if it is too small to be strided.
int64_t packed_bytes(const Trial& trial);

// `contiguous()` of a view that interleaves the rows of two blocks, as a gather along the last dim
// does.
std::unique_ptr<Form> packing_form(const Setting& setting);
std::unique_ptr<Form> device_copy_form(const Setting& setting);

}  // namespace funcol::tools::bench
