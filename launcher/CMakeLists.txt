add_library(yoke_launcher STATIC signals.cpp yrun_command.cpp)
target_link_libraries(yoke_launcher PUBLIC yoke_slurm)

add_executable(yrun yrun.cpp)
target_link_libraries(yrun PRIVATE yoke_launcher)

add_executable(yoke-stage
  stage/assign.cpp stage/followers.cpp stage/machine.cpp stage/main.cpp stage/pmi_exchange.cpp stage/pmix_exchange.cpp
  stage/pmix_server.cpp stage/start.cpp stage/start_in_step.cpp stage/streams.cpp stage/supervisor.cpp stage/survey.cpp)
target_link_libraries(yoke-stage PRIVATE yoke_launcher yoke_discovery yoke_pmix nlohmann_json::nlohmann_json)
set_target_properties(yoke-stage PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/yoke)
