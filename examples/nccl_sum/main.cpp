// All-reduces a vector over all GPUs with NCCL's own calls. The three numbered lines replace MPI,
// the choice of a device, and the broadcast of NCCL's unique id.

#include <cuda_runtime_api.h>
#include <nccl.h>
#include <yoke/world.hpp>  // 1

#include <iostream>
#include <stdexcept>
#include <vector>

namespace {

// If a rank throws, yoke names that rank and ends the others.
void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

void check(ncclResult_t result) {
  if (result != ncclSuccess) throw std::runtime_error(ncclGetErrorString(result));
}

}  // namespace

int main() {
  const auto world = yoke::join_world();  // 2: this rank's GPU is now the current device
  ncclComm_t comm = world->open_nccl();   // 3

  std::vector<float> values(1024, static_cast<float>(world->rank() + 1));
  const auto bytes = values.size() * sizeof(float);
  void* on_gpu = nullptr;
  check(cudaMalloc(&on_gpu, bytes));
  check(cudaMemcpyAsync(on_gpu, values.data(), bytes, cudaMemcpyHostToDevice, nullptr));
  check(ncclAllReduce(on_gpu, on_gpu, values.size(), ncclFloat, ncclSum, comm, nullptr));
  check(cudaMemcpyAsync(values.data(), on_gpu, bytes, cudaMemcpyDeviceToHost, nullptr));
  check(cudaStreamSynchronize(nullptr));
  if (world->rank() == 0) {
    std::cout << "1 + ... + " << world->size() << " = " << values.back() << '\n';
  }

  check(cudaFree(on_gpu));
  check(ncclCommDestroy(comm));
}
