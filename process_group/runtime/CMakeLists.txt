funcol_add_layer(
  runtime
  USES diagnostics
  SOURCES awaited_calls.cc
          batch_check.cc
          buffer_calls.cc
          callback_scope.cc
          communicator.cc
          completion.cc
          continuation.cc
          derived_group.cc
          engine.cc
          exit_report.cc
          group_health.cc
          observer.cc
          op_queue.cc
          op_queue_watch.cc
          operation.cc
          process_group.cc
          rank_error.cc
          shrink.cc
          stall_monitor.cc
          submit.cc
          uncollected_errors.cc
          work.cc
          world.cc)
