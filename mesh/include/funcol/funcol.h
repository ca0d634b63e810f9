// The whole API, except for funcol/torch.h, which needs libtorch.
//
// Unless a declaration says otherwise: any thread may call it, it does not block on other ranks, a
// bad argument gives kInvalidArgument, and a span or string_view that it is given need only last
// for the call. Nothing in a namespace or folder named `detail` is part of the API.
#pragma once

#include "funcol/adjoints.h"
#include "funcol/collectives.h"
#include "funcol/dlpack.h"
#include "funcol/future.h"
#include "funcol/group.h"
#include "funcol/mesh/checkpoint.h"
#include "funcol/mesh/device_mesh.h"
#include "funcol/mesh/dtensor.h"
#include "funcol/mesh/layout.h"
#include "funcol/mesh/placement.h"
#include "funcol/mesh/plan.h"
#include "funcol/point_to_point.h"
#include "funcol/process_group/dry_run.h"
#include "funcol/process_group/flight_recorder.h"
#include "funcol/process_group/init.h"
#include "funcol/process_group/process_group.h"
#include "funcol/process_group/store.h"
#include "funcol/process_group/thread_ranks.h"
#include "funcol/tensor.h"
#include "funcol/trace.h"
#include "funcol/version.h"
#include "funcol/wrapper.h"

// These two need the target funcol::matmul.
#if __has_include("funcol/matmul.h")
#include "funcol/float8.h"
#include "funcol/matmul.h"
#endif
