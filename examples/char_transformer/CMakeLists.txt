cmake_minimum_required(VERSION 3.22)
project(char_transformer LANGUAGES CXX)

find_package(yoke REQUIRED COMPONENTS torch)

add_executable(char_transformer many_gpus.cpp)
target_link_libraries(char_transformer PRIVATE yoke::torch)

# The same program before it met yoke. It takes only LibTorch from the package.
add_executable(one_gpu EXCLUDE_FROM_ALL one_gpu.cpp)
target_link_libraries(one_gpu PRIVATE yoke::libtorch)
