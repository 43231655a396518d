#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "yoke/world.hpp"

/// A copy of some values where the world's device computes. CUDA is reached through the runtime that yoke has loaded,
/// so that this builds without it.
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
    cuda("cudaMemcpyAsync", data_, host_.data(), host_.size(), by_address, stream());
  }
  ~DeviceMemory() {
    if (on_gpu_) find<void*>("cudaFree")(data_);
  }
  DeviceMemory(const DeviceMemory&) = delete;
  DeviceMemory& operator=(const DeviceMemory&) = delete;

  void* data() { return data_; }

  /// One that does not synchronise with any other by itself.
  [[nodiscard]] yoke::Stream stream() const {
    static yoke::Stream made = nullptr;
    if (on_gpu_ && made == nullptr) cuda("cudaStreamCreateWithPriority", &made, 1U, 0);
    return made;
  }

  template <class T>
  std::vector<T> read() {
    if (on_gpu_) {
      cuda("cudaMemcpyAsync", host_.data(), data_, host_.size(), by_address, stream());
      cuda("cudaStreamSynchronize", stream());
    }
    return {reinterpret_cast<const T*>(host_.data()), reinterpret_cast<const T*>(host_.data() + host_.size())};
  }

 private:
  static constexpr int by_address = 4;  // cudaMemcpyDefault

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
