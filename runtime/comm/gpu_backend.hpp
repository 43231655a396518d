#pragma once

#include <dlfcn.h>

#include <functional>
#include <memory>
#include <string>

#include "runtime/health/pulse.hpp"
#include "topology/process.hpp"
#include "yoke/communicator.hpp"

struct ncclComm;

namespace yoke::comm {

/// Ends the job for a fault that no caller is waiting to hear of. Does not return.
using Fail = std::function<void(const std::string&)>;

/// All that needs CUDA or NCCL. It is a module of its own, loaded only by ranks that compute on a GPU.
class GpuBackend {
 public:
  struct Selected {
    int ordinal = 0;
    std::string pci;
  };

  struct Versions {
    int driver_cuda = 0, runtime = 0, nccl = 0;  ///< as they number themselves; the first is 0 with no driver
  };

  virtual ~GpuBackend() = default;

  /// Opens no GPU.
  [[nodiscard]] virtual Versions versions() const = 0;

  /// Memory on the current GPU; and a copy to or from it, which is done when this returns.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// Makes the GPU at `pci` the current one, or else the one at `ordinal`. Throws if CUDA cannot use it.
  virtual Selected select(const std::string& pci, int ordinal) = 0;

  /// The caller must live until every rank has connected with it.
  virtual std::string unique_id() = 0;

  virtual std::unique_ptr<Communicator> connect(const std::string& id, int rank, int size, health::Pulse& pulse,
                                                Fail fail) = 0;

  /// The same for a communicator that blocks, and is the caller's own.
  virtual ncclComm* open_plain(const std::string& id, int rank, int size, health::Pulse& pulse) = 0;

  /// Stops the kernels of the one from connect(). May never return.
  virtual void abort() = 0;

  /// A communicator for GPU memory that copies through `host`; or the other way round.
  virtual std::unique_ptr<Communicator> through_host(Communicator& host, int size, health::Pulse& pulse) = 0;
  virtual std::unique_ptr<Communicator> through_device(Communicator& device, int size, health::Pulse& pulse) = 0;
};

extern "C" GpuBackend* yoke_gpu_backend();

/// Throws std::runtime_error if this installation has none.
inline GpuBackend& load_gpu_backend() {
  void* module = dlopen(installed_file("lib/yoke/cuda.so").c_str(), RTLD_NOW);
  if (module == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<decltype(&yoke_gpu_backend)>(dlsym(module, "yoke_gpu_backend"))();
}

}  // namespace yoke::comm
