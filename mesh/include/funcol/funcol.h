// The whole API.
#pragma once

#include "funcol/collectives.h"
#include "funcol/future.h"
#include "funcol/group.h"
#include "funcol/mesh/device_mesh.h"
#include "funcol/point_to_point.h"
#include "funcol/process_group/init.h"
#include "funcol/process_group/process_group.h"
#include "funcol/process_group/store.h"
#include "funcol/process_group/thread_ranks.h"
#include "funcol/tensor.h"
