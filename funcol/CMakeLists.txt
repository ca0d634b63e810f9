funcol_add_layer(
  tensor
  USES process_group
  SOURCES ops/adjoints.cc
          ops/background_call.cc
          ops/block_move.cc
          ops/block_move_op.cc
          ops/collectives.cc
          ops/composite.cc
          ops/even_op.cc
          ops/group_cache.cc
          ops/inputs.cc
          ops/list_collectives.cc
          ops/point_to_point.cc
          ops/region.cc
          ops/root_shaped_op.cc
          ops/tensor_op.cc
          ops/uneven_op.cc
          tensor/concatenate.cc
          tensor/copy_from.cc
          tensor/dlpack.cc
          tensor/tensor.cc
          tensor/tensor_print.cc
          tensor/tensor_state.cc
          tensor/tensor_views.cc
          trace/call_notes.cc
          trace/compare.cc
          trace/replay.cc
          trace/trace.cc
          trace/tracer.cc)
target_include_directories(funcol_tensor_layer PUBLIC . include)
funcol_add_public_headers(funcol)
