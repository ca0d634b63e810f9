funcol_add_layer(
  tensor
  USES process_group
  SOURCES ops/adjoints.cc
          ops/block_call.cc
          ops/block_move.cc
          ops/collectives.cc
          ops/even_call.cc
          ops/inputs.cc
          ops/plain_call.cc
          ops/point_to_point.cc
          ops/sized_calls.cc
          ops/tensor_call.cc
          ops/uneven_calls.cc
          tensor/concatenate.cc
          tensor/derived_result.cc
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
