#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>
#include <string>

namespace yoke::comm::cuda {

inline void check(cudaError_t error, const char* doing) {
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA cannot ") + doing + ": " +
                             cudaGetErrorString(error));
  }
}

template <class T>
using Owned = std::unique_ptr<T, cudaError_t (*)(T*)>;

inline Owned<CUevent_st> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "make an event");
  return {event, cudaEventDestroy};
}

/// Kernels on this stream run ahead of those of the backward pass, which would otherwise fill the
/// GPU until it ends.
inline Owned<CUstream_st> make_high_priority_stream() {
  int least = 0;
  int greatest = 0;
  check(cudaDeviceGetStreamPriorityRange(&least, &greatest), "read stream priorities");
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, greatest), "make a stream");
  return {stream, cudaStreamDestroy};
}

/// Allocates GPU memory if `on_device`, and otherwise pinned host memory.
inline Owned<void> allocate(std::size_t bytes, bool on_device) {
  void* data = nullptr;
  check(on_device ? cudaMalloc(&data, bytes) : cudaMallocHost(&data, bytes), "allocate a buffer");
  return {data, on_device ? cudaFree : cudaFreeHost};
}

}  // namespace yoke::comm::cuda
