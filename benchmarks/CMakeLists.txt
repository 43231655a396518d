set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(plan_time plan_time.cpp)
target_link_libraries(plan_time PRIVATE yoke_topology)

add_executable(all_reduce_time all_reduce_time.cpp)
target_link_libraries(all_reduce_time PRIVATE yoke fmt::fmt)

if(YOKE_TRAINER)
  add_executable(loader_time loader_time.cpp)
  target_link_libraries(loader_time PRIVATE trainer_torch)
  add_executable(telemetry_time telemetry_time.cpp)
  target_link_libraries(telemetry_time PRIVATE yoke_torch)
endif()
