funcol_add_layer(
  kernels
  USES base
  SOURCES convert.cc
          copy.cc
          fold.cc
          half_sums.cc)

# These must vectorise, and keep their order and their NaNs, whatever flags the build has.
target_compile_options(funcol_kernels_layer PRIVATE -O3 -fno-fast-math -fno-trapping-math -ffp-contract=off)
