target_sources(funcol_programs PRIVATE delivery_generator.cc generator.cc layout_generator.cc shapes.cc
                                       step_generator.cc)
target_sources(funcol_tools PRIVATE coverage.cc failure.cc layout_shrink.cc run_summary.cc shrink.cc
                                    stress.cc stress_command.cc)
