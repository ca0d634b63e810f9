// Stands in for OpenBLAS, so that a product which was meant for a GPU cannot pass on the host.
#include <cstdio>
#include <cstdlib>

extern "C" [[noreturn]] void cblas_sgemm() {
  std::fputs("A product ran on the host, and this program has only cuBLAS.\n", stderr);
  std::abort();
}

extern "C" [[noreturn]] void cblas_dgemm() { cblas_sgemm(); }
