funcol_add_layer(
  mesh
  USES tensor
  EXCEPT runtime
  SOURCES cuts.cc
          device_mesh.cc
          dtensor.cc
          elementwise.cc
          from_local.cc
          layout.cc
          mesh_call.cc
          placement.cc
          plan.cc
          plan_print.cc
          planner.cc
          redistribute.cc)
target_include_directories(funcol_mesh_layer PUBLIC . include)
funcol_add_public_headers(funcol)
