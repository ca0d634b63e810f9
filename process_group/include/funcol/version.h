// The release that these headers belong to.
#pragma once

#define FUNCOL_VERSION_MAJOR 0
#define FUNCOL_VERSION_MINOR 2
#define FUNCOL_VERSION_PATCH 0
