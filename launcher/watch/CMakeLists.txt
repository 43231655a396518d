# The watch shares the verdict's sources with libyoke, which it cannot link: that needs UCX.
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
add_library(yoke_watch STATIC
  coordinator.cpp failure.cpp hang.cpp keeper.cpp local_ranks.cpp place.cpp record.cpp
  stacks.cpp timing.cpp tree.cpp watcher.cpp)
target_include_directories(yoke_watch PUBLIC ${runtime}/include)
target_link_libraries(yoke_watch PUBLIC yoke_launcher yoke_tcp PRIVATE Threads::Threads)

add_executable(yoke-watch main.cpp ${runtime}/bootstrap/member.cpp
  ${runtime}/telemetry/kept_from_running.cpp ${runtime}/telemetry/verdict.cpp)
target_link_libraries(yoke-watch PRIVATE yoke_watch)
set_target_properties(yoke-watch
  PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/libexec/yoke)

file(GLOB_RECURSE hook CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} python/*.py)
foreach(file ${hook})
  configure_file(${file} ${PROJECT_BINARY_DIR}/libexec/yoke/${file} COPYONLY)
endforeach()
