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
funcol_add_public_headers(funcol)

add_subdirectory(checkpoint)
