add_library(yoke_tools STATIC
  command_line.cpp plan_command.cpp run_record.cpp
  doctor/command.cpp doctor/diagnosis.cpp doctor/hardware_checks.cpp doctor/install_checks.cpp
  doctor/slurm_checks.cpp
  report/command.cpp report/confusion_chart.cpp report/line_chart.cpp report/page.cpp
  report/rank_charts.cpp
  scale/cells.cpp scale/column_names.cpp scale/columns.cpp scale/command.cpp scale/printing.cpp
  scale/spreadsheet.cpp scale/study.cpp scale/study_file.cpp scale/table.cpp scale/trial.cpp
  status/command.cpp status/liveness.cpp status/run_status.cpp)
# The tools use libyoke's types but not its code, so that they run where UCX is missing or broken.
target_include_directories(yoke_tools PUBLIC ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(yoke_tools
  PUBLIC yoke_csv yoke_slurm yoke_discovery
  PRIVATE Boost::program_options nlohmann_json::nlohmann_json)

add_executable(yoke_tool main.cpp)
set_target_properties(yoke_tool PROPERTIES OUTPUT_NAME yoke)
target_link_libraries(yoke_tool PRIVATE yoke_tools)

add_executable(yoke-network-test doctor/network_test.cpp)
target_link_libraries(yoke-network-test
  PRIVATE yoke yoke_topology PkgConfig::ucx nlohmann_json::nlohmann_json)
set_target_properties(yoke-network-test
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/yoke)
