funcol_add_layer(
  funcol_tensor_layer
  BELOW funcol_process_group_layer
  SOURCES adjoints.cc
          block_call.cc
          block_move.cc
          collectives.cc
          concatenate.cc
          derived_result.cc
          dlpack.cc
          even_call.cc
          inputs.cc
          plain_call.cc
          point_to_point.cc
          sized_calls.cc
          tensor.cc
          tensor_call.cc
          tensor_print.cc
          tensor_state.cc
          tensor_views.cc
          trace/call_notes.cc
          trace/compare.cc
          trace/replay.cc
          trace/trace.cc
          trace/tracer.cc
          uneven_calls.cc)
