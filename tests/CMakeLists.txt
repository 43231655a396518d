# Unit tests are Catch2's. System tests drive the real programs from pytest, on a private Slurm.
# The labels are slow (only in scripts/test --all) and gpu (skipped without one).
#
# scripts/test gives ctest five slots. A suite that keeps a core busy takes two of them, and one
# that mostly waits takes one, so that it runs beside two busy ones.

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

set(python_path ${YOKE_PYTHON_PATH}:${PROJECT_BINARY_DIR}/python)
set(environment "YOKE_BUILD=${PROJECT_BINARY_DIR};PYTHONPATH=${python_path}")

function(add_system_test suite selection)
  add_test(NAME ${suite}
    COMMAND ${YOKE_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/system/${suite}
            -m "${selection}")
  set_tests_properties(${suite} PROPERTIES TIMEOUT 1200 PROCESSORS 2
    ENVIRONMENT "${environment}" ${ARGN})
endfunction()

add_executable(probe programs/probe.cpp)
target_link_libraries(probe PRIVATE yoke yoke_topology nlohmann_json::nlohmann_json)
add_executable(plain_rank programs/plain_rank.cpp)
target_link_libraries(plain_rank PRIVATE yoke)
add_library(other_plugin MODULE programs/other_plugin.cpp)
target_include_directories(other_plugin SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
add_library(pyxis_imitation MODULE programs/pyxis_imitation.cpp)
target_include_directories(pyxis_imitation SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
add_library(witness MODULE programs/witness.cpp)
add_library(other_dlopen MODULE programs/other_dlopen.cpp)
set_target_properties(other_dlopen PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR}/elsewhere)

if(YOKE_LAUNCH_TESTS)
  foreach(suite test_ways_of_asking.py test_site.py test_binding.py test_rendezvous.py test_watch.py
      test_yrun.py test_launchers.py test_gpus_of_a_rank.py)
    add_system_test(${suite} "not trainer and not namespaces" PROCESSORS 1)
  endforeach()
  return()
endif()

find_package(Catch2 REQUIRED)
include(Catch)
add_executable(unit_tests unit/run_controller_test.cpp unit/threads_test.cpp)
if(YOKE_SANITIZE STREQUAL thread)
  # The other unit tests start no threads, and their libraries take minutes to compile.
  target_sources(unit_tests PRIVATE ${PROJECT_SOURCE_DIR}/trainer/data/thread_pool.cpp)
  target_link_libraries(unit_tests
    PRIVATE yoke yoke_base yoke_topology nlohmann_json::nlohmann_json)
else()
  target_sources(unit_tests PRIVATE
    unit/lowering_test.cpp unit/scaling_test.cpp unit/settings_test.cpp unit/sharding_test.cpp
    unit/stored_state_test.cpp unit/discover_test.cpp unit/doctor_test.cpp unit/fuzz_test.cpp
    unit/gpus_test.cpp unit/plan_test.cpp unit/request_test.cpp
    unit/spreadsheet_test.cpp unit/layout_test.cpp unit/verdict_test.cpp unit/watch_test.cpp
    unit/wrapped_test.cpp unit/cache_test.cpp unit/norm_kernels_test.cpp
    unit/window_kernels_test.cpp unit/label_table_test.cpp unit/parallel_test.cpp)
  add_library(cuda_on_cpu STATIC programs/cuda_on_cpu.cpp)
  target_compile_options(cuda_on_cpu PRIVATE -O0 -fno-strict-aliasing -Wno-unknown-pragmas)
  target_link_libraries(cuda_on_cpu PUBLIC trainer_kernels)
  target_link_libraries(unit_tests
    PRIVATE cuda_on_cpu trainer_core trainer_models yoke_torch_formats yoke_tools yoke_watch
      ZLIB::ZLIB)
endif()
set_target_properties(unit_tests PROPERTIES UNITY_BUILD_BATCH_SIZE 7)
if(Catch2_VERSION VERSION_LESS 3)
  target_sources(unit_tests PRIVATE unit/main.cpp)
  # This file is Catch2 itself, which takes a minute to compile under a sanitizer.
  set_source_files_properties(unit/main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS -fno-sanitize=all)
  target_link_libraries(unit_tests PRIVATE Catch2::Catch2)
else()
  target_link_libraries(unit_tests PRIVATE Catch2::Catch2WithMain)
endif()
target_compile_options(unit_tests PRIVATE -O0)
target_compile_definitions(unit_tests PRIVATE YOKE_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
catch_discover_tests(unit_tests DISCOVERY_MODE PRE_TEST
  PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: " PROCESSORS 2 TIMEOUT 600)

if(YOKE_SANITIZE)
  # Slurm cannot load a sanitized plugin, so these are the tests that start their ranks locally.
  add_custom_target(sanitized DEPENDS unit_tests probe yrun yoke-stage)
  add_system_test(test_runtime.py sanitized)
  if(NOT YOKE_SANITIZE STREQUAL thread)
    # UBSan's checks of every pointer double the time to compile. These targets handle only text,
    # where ASan finds the bad pointers. The readers of binary files and the transports keep them.
    foreach(target unit_tests trainer_options yoke-stage yoke_slurm yoke_tools yoke_watch)
      target_compile_options(${target} PRIVATE -fno-sanitize=null,alignment,pointer-overflow,vptr)
    endforeach()
    add_dependencies(sanitized yoke-watch)
    add_system_test(test_watch.py sanitized)
  endif()
  return()
endif()
if(NOT YOKE_TRAINER)
  return()
endif()

add_executable(decode_image programs/decode_image.cpp)
target_link_libraries(decode_image PRIVATE trainer_core yoke_base)
add_library(failing_storage MODULE programs/failing_storage.cpp)
target_link_libraries(failing_storage PRIVATE ${CMAKE_DL_LIBS})

add_library(odd_trainer MODULE programs/odd_backend.cpp)
target_compile_options(odd_trainer PRIVATE -O0)
target_link_libraries(odd_trainer PRIVATE trainer_entry trainer_models cuda_on_cpu)
if(TARGET trainer_nvrtc)
  add_executable(compile_kernels programs/compile_kernels.cpp)
  target_link_libraries(compile_kernels PRIVATE trainer_nvrtc)
endif()

foreach(program adasum_rank autocast failed_capture own_model plain_loop)
  add_executable(${program} programs/${program}.cpp)
  target_compile_options(${program} PRIVATE -O0)
  target_link_libraries(${program} PRIVATE yoke_torch)
endforeach()

# The tests build the examples against an installed copy. These targets are for the linter and the
# benchmarks.
foreach(program many_gpus one_gpu)
  add_executable(${program} EXCLUDE_FROM_ALL ../examples/char_transformer/${program}.cpp)
  target_link_libraries(${program} PRIVATE yoke_torch)
endforeach()

if(TARGET nccl)
  add_executable(nccl_sum ../examples/nccl_sum/main.cpp)
  target_link_libraries(nccl_sum PRIVATE yoke nccl)
  add_library(nccl_stand_in MODULE
    programs/nccl_stand_in.cpp ${PROJECT_SOURCE_DIR}/runtime/comm/reduce.cpp)
  target_include_directories(nccl_stand_in PRIVATE ${PROJECT_SOURCE_DIR}/runtime/include)
  target_link_libraries(nccl_stand_in PRIVATE nccl fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})
endif()

set(slow test_browser.py test_chaos.py test_containers.py test_doctor.py test_frameworks.py
  test_home.py test_install.py test_manual.py test_python_install.py test_site.py test_slow.py
  test_soak.py test_time_limit.py test_verdict.py test_watched_frameworks.py)
set(waiting test_containers.py test_daemons.py test_gpus_of_a_rank.py test_lost_nodes.py
  test_rendezvous.py test_runtime.py test_site.py test_time_limit.py test_watch.py
  test_ways_of_asking.py test_yrun.py)
# These compare the speeds of ranks or hold them to deadlines, so nothing may run beside them. The
# soak test's tiny steps take ten times as long if its ranks must wait for their cores.
set(alone test_chaos.py test_doctor.py test_soak.py test_verdict.py)

file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/system system/test_*.py)
list(REMOVE_ITEM suites test_gpu.py test_gpu_kernels.py)
foreach(suite ${suites})
  add_system_test(${suite} "not gpu and not exhaustive")
endforeach()
set_tests_properties(${slow} PROPERTIES LABELS slow)
set_tests_properties(${waiting} PROPERTIES PROCESSORS 1)
# The longest start first, so that none is left to run by itself at the end.
set_tests_properties(test_library.py test_manual.py test_install.py test_watched_frameworks.py
  test_watched_ddp.py test_python.py test_python_install.py PROPERTIES COST 300)
set_tests_properties(${alone} PROPERTIES RUN_SERIAL ON)
foreach(suite test_gpu.py test_gpu_kernels.py)
  add_system_test(${suite} gpu LABELS gpu RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "^s+ +.100%.")
endforeach()
add_test(NAME exhaustive CONFIGURATIONS Exhaustive
  COMMAND ${YOKE_PYTHON} -m pytest -q ${CMAKE_CURRENT_SOURCE_DIR}/system -m exhaustive)
set_tests_properties(exhaustive PROPERTIES TIMEOUT 3600 RUN_SERIAL ON ENVIRONMENT "${environment}")
# Beside other suites, four ranks take over two minutes just to import Lightning or Transformers.
set_property(TEST test_frameworks.py test_python.py test_python_install.py exhaustive
  APPEND PROPERTY ENVIRONMENT YOKE_TEST_PATIENCE=400)
