target_sources(
  funcol_tools
  PRIVATE bench_command.cc
          collective.cc
          forms.cc
          layouts.cc
          layouts_report.cc
          measure.cc
          memory_use.cc
          packing.cc
          plan.cc
          planning.cc
          report.cc
          values.cc)

if(FUNCOL_HAS_NCCL)
  target_sources(funcol_tools PRIVATE direct_nccl.cc)
else()
  target_sources(funcol_tools PRIVATE no_direct_nccl.cc)
endif()
