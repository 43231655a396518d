#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "yoke/world.hpp"

/// Holds a copy of some values on the device on which this rank computes. It calls CUDA through the
/// runtime that yoke has loaded, so that it builds without CUDA.
class DeviceMemory {
 public:
  template <class T>
  DeviceMemory(const yoke::World& world, const std::vector<T>& values)
      : on_gpu_(world.cuda_device()),
        host_(reinterpret_cast<const char*>(values.data()),
              reinterpret_cast<const char*>(values.data() + values.size())) {
    data_ = host_.data();
    if (!on_gpu_) return;
    cuda("cudaMalloc", &data_, host_.size() + 1);
    cuda("cudaMemcpyAsync", data_, host_.data(), host_.size(), memcpy_default, stream());
  }
  ~DeviceMemory() {
    if (on_gpu_) find<void*>("cudaFree")(data_);
  }
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;

  void* data() { return data_; }

  /// Returns a non-blocking stream, which does not synchronise with the default stream.
  [[nodiscard]] yoke::Stream stream() const {
    static yoke::Stream made = nullptr;
    if (on_gpu_ && made == nullptr) cuda("cudaStreamCreateWithPriority", &made, 1U, 0);
    return made;
  }

  /// Captures what `work` puts on the stream, and discards the graph.
  template <class Work>
  void capture(Work work) {
    void* graph = nullptr;
    cuda("cudaStreamBeginCapture", stream(), 0);
    work();
    cuda("cudaStreamEndCapture", stream(), &graph);
  }

  template <class T>
  std::vector<T> read() {
    if (on_gpu_) {
      cuda("cudaMemcpyAsync", host_.data(), data_, host_.size(), memcpy_default, stream());
      cuda("cudaStreamSynchronize", stream());
    }
    return {reinterpret_cast<const T*>(host_.data()),
            reinterpret_cast<const T*>(host_.data() + host_.size())};
  }

 private:
  static constexpr int memcpy_default = 4;  // cudaMemcpyDefault

  template <class... Arguments>
  static auto find(const char* name) noexcept -> int (*)(Arguments...) {
    void* function = dlsym(RTLD_DEFAULT, name);  // a stand-in, if one is preloaded
    for (const char* library : {"libcudart.so.13", "libcudart.so.12"}) {
      void* loaded = dlopen(library, RTLD_NOW | RTLD_NOLOAD);
      if (function == nullptr && loaded != nullptr) function = dlsym(loaded, name);
    }
    return reinterpret_cast<int (*)(Arguments...)>(function);
  }

  template <class... Arguments>
  static void cuda(const char* name, Arguments... arguments) {
    if (const int error = find<Arguments...>(name)(arguments...); error != 0) {
      throw std::runtime_error(name + (" returned " + std::to_string(error)));
    }
  }

  bool on_gpu_;
  std::vector<char> host_;
  void* data_ = nullptr;
};
