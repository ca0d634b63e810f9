funcol_add_layer(
  kernels
  USES base
  SOURCES convert.cc
          copy.cc
          fold.cc
          half_sums.cc)

# The kernels must vectorise, and keep the order of operations and NaNs, whatever flags the build has.
target_compile_options(funcol_kernels_layer PRIVATE -O3 -fno-fast-math -fno-trapping-math -ffp-contract=off)
