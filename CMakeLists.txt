cmake_minimum_required(VERSION 3.22)
file(STRINGS VERSION version)
project(yoke VERSION ${version} LANGUAGES CXX)

option(YOKE_TRAINER "Build the trainer and libyoke_torch, which need LibTorch" ON)
option(YOKE_TESTS "Build the tests" OFF)
option(YOKE_WERROR "Treat warnings as errors" OFF)
set(YOKE_SANITIZE "" CACHE STRING "The value of -fsanitize, if any")
set(YOKE_TORCH "" CACHE PATH "The folder with LibTorch's include/ and lib/")
set(YOKE_PYTHON "" CACHE FILEPATH "A Python that imports that PyTorch, for the tests")

include(cmake/settings.cmake)
include(cmake/dependencies.cmake)

add_subdirectory(topology)
add_subdirectory(slurm)
add_subdirectory(spank_plugin)
add_subdirectory(launcher)
add_subdirectory(tools)
