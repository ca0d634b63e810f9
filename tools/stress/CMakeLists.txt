target_sources(funcol_programs PRIVATE generator.cc shapes.cc step_generator.cc)
target_sources(funcol_tools PRIVATE coverage.cc edits.cc failure.cc report.cc shrink.cc stress.cc
                                    stress_command.cc)
