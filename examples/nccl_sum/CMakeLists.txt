cmake_minimum_required(VERSION 3.22)
project(nccl_sum LANGUAGES CXX)

find_package(yoke REQUIRED COMPONENTS nccl)

add_executable(nccl_sum main.cpp)
target_link_libraries(nccl_sum PRIVATE yoke::nccl)
