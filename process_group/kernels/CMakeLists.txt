funcol_add_layer(
  kernels
  USES base
  SOURCES conversion.cc
          copy.cc
          copy_bytes.cc
          fold.cc)

# The kernels must vectorise, and keep the order of operations and NaNs, whatever flags the build has.
funcol_optimise(funcol_kernels_layer -O3)
target_compile_options(funcol_kernels_layer PRIVATE -fno-fast-math -fno-trapping-math -ffp-contract=off)
# Clang takes the hint that a loop's iterations are independent for a demand to vectorise it, and
# warns where it cannot.
target_compile_options(funcol_kernels_layer PRIVATE $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
