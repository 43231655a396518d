set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_executable(plan_time plan_time.cpp)
target_link_libraries(plan_time PRIVATE yoke_topology)
