// Usage: compile_kernels fp32|bf16|fp16 CAPABILITY
//
// Writes the CUDA kernels on standard output, as a rank would get them from NVRTC or the cache.

#include <iostream>
#include <map>

#include "trainer/kernels/cuda/compiler.hpp"

int main(int argc, char** argv) try {
  using namespace yoke::trainer::kernels;
  const std::map<std::string, NumberType> types{
      {"fp32", NumberType::fp32}, {"bf16", NumberType::bf16}, {"fp16", NumberType::fp16}};
  if (argc != 3) return 2;
  auto cache = yoke::Cache::of_user("kernels");
  std::cout << cuda::compiled_kernels(types.at(argv[1]), std::stoi(argv[2]), cache);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
