funcol_add_layer(
  mesh
  USES tensor
  EXCEPT runtime
  SOURCES cuts.cc
          device_mesh.cc
          dtensor.cc
          elementwise.cc
          from_local.cc
          host_chunks.cc
          layout.cc
          mesh_call.cc
          mesh_pair.cc
          norm.cc
          placement.cc
          plan.cc
          plan_print.cc
          planner.cc
          redistribute.cc
          redistribute_list.cc
          router.cc)
target_include_directories(funcol_mesh_layer PUBLIC . include)
# Norms and the costs of plans must round alike on processors with and without a fused multiply-add.
target_compile_options(funcol_mesh_layer PRIVATE -fno-fast-math -ffp-contract=off)
funcol_add_public_headers(funcol)

add_subdirectory(checkpoint)
