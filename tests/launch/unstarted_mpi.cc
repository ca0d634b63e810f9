// Stands in for an MPI library and its libpmix, before MPI_Init. Nothing here may be started.
#include <cstdlib>

// NOLINTBEGIN(readability-identifier-naming): the standards' names.
extern "C" {
int PMIx_Initialized() { return 0; }
void PMIx_Init() { std::abort(); }
void PMIx_Get() { std::abort(); }
void PMIx_Finalize() { std::abort(); }
void PMPI_Init() { std::abort(); }
}
// NOLINTEND(readability-identifier-naming)
