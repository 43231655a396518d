# Unit tests are Catch2's. System tests drive the real programs from pytest, on a private Slurm.
# Labels: slow (only in scripts/test --all) and gpu (skipped without one).

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

function(add_system_test name files selection)
  add_test(NAME ${name} COMMAND ${YOKE_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/system/${files} -m "${selection}")
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "YOKE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${YOKE_PYTHON_PATH}" TIMEOUT 1200 ${ARGN})
endfunction()

add_executable(probe programs/probe.cpp)
target_link_libraries(probe PRIVATE yoke yoke_topology nlohmann_json::nlohmann_json)
add_executable(plain_rank programs/plain_rank.cpp)
target_link_libraries(plain_rank PRIVATE yoke)
add_library(other_plugin MODULE programs/other_plugin.cpp)
target_include_directories(other_plugin SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
add_library(witness MODULE programs/witness.cpp)
add_library(other_dlopen MODULE programs/other_dlopen.cpp)
set_target_properties(other_dlopen PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/elsewhere)

if(YOKE_LAUNCH_TESTS)
  foreach(suite test_ways_of_asking.py test_site.py test_binding.py test_yrun.py)
    add_system_test(${suite} ${suite} "not trainer")
  endforeach()
  return()
endif()

find_package(Catch2 REQUIRED)
include(Catch)
add_executable(unit_tests
  unit/discover_test.cpp unit/doctor_test.cpp unit/fuzz_test.cpp unit/gpus_test.cpp unit/kernels_test.cpp
  unit/plan_test.cpp unit/request_test.cpp unit/scaling_test.cpp unit/settings_test.cpp unit/threads_test.cpp)
if(Catch2_VERSION VERSION_LESS 3)
  target_sources(unit_tests PRIVATE unit/main.cpp)
  target_link_libraries(unit_tests PRIVATE Catch2::Catch2)
else()
  target_link_libraries(unit_tests PRIVATE Catch2::Catch2WithMain)
endif()
target_compile_options(unit_tests PRIVATE -O0)
target_compile_definitions(unit_tests PRIVATE YOKE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
target_link_libraries(unit_tests PRIVATE trainer_core trainer_models yoke_safetensors yoke_tools ZLIB::ZLIB)
catch_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST)

if(YOKE_SANITIZE)
  # Slurm cannot load a sanitized plugin, so these are the tests that start their ranks locally.
  add_custom_target(sanitized DEPENDS unit_tests probe yrun yoke-stage)
  add_system_test(test_runtime.py test_runtime.py sanitized)
  return()
endif()
if(NOT YOKE_TRAINER)
  return()
endif()

foreach(program failed_capture own_model plain_loop)
  add_executable(${program} programs/${program}.cpp)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE yoke_torch)
endforeach()

# The tests build the examples against an installed copy. These are for the linter and the gpu tests.
foreach(program many_gpus one_gpu)
  add_executable(${program} EXCLUDE_FROM_ALL ../examples/char_transformer/${program}.cpp)
  target_link_libraries(${program} PRIVATE yoke_torch)
endforeach()

if(TARGET nccl)
  add_executable(nccl_sum ../examples/nccl_sum/main.cpp)
  target_link_libraries(nccl_sum PRIVATE yoke nccl)
  add_library(nccl_stand_in MODULE programs/nccl_stand_in.cpp ${PROJECT_SOURCE_DIR}/runtime/comm/reduce.cpp)
  target_include_directories(nccl_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
  target_link_libraries(nccl_stand_in PRIVATE nccl fmt::fmt Threads::Threads)
endif()

# The slow ones also run one at a time, which those that compare the speeds of ranks need.
set(slow test_browser.py test_doctor.py test_home.py test_install.py test_manual.py test_site.py test_slow.py test_verdict.py)
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/system system/test_*.py)
list(REMOVE_ITEM suites test_gpu.py ${slow})
foreach(suite ${suites})
  add_system_test(${suite} ${suite} "not gpu")
endforeach()
foreach(suite ${slow})
  add_system_test(${suite} ${suite} "not gpu" LABELS slow RUN_SERIAL ON)
endforeach()
add_system_test(test_gpu.py test_gpu.py gpu LABELS gpu SKIP_REGULAR_EXPRESSION "^s+ +.100%.")
