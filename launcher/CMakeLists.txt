add_library(yoke_launcher STATIC last_line.cpp signals.cpp yrun/command.cpp)
target_link_libraries(yoke_launcher PUBLIC yoke_slurm)

add_executable(yrun yrun/attempt.cpp yrun/lost_nodes.cpp yrun/main.cpp)
target_link_libraries(yrun PRIVATE yoke_launcher)

add_executable(yoke-stage
  stage/assign.cpp stage/followers.cpp stage/machine.cpp stage/main.cpp stage/sentinel.cpp
  stage/start.cpp stage/start_in_step.cpp stage/step_info.cpp stage/streams.cpp
  stage/supervisor.cpp)
target_link_libraries(yoke-stage
  PRIVATE yoke_launcher yoke_discovery yoke_rendezvous nlohmann_json::nlohmann_json)
set_target_properties(yoke-stage
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/yoke)

add_subdirectory(watch)
