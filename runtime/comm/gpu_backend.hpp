#pragma once

#include <dlfcn.h>

#include <functional>
#include <memory>
#include <string>

#include "base/process.hpp"
#include "runtime/comm/group.hpp"
#include "runtime/comm/progress.hpp"

struct ncclComm;

namespace yoke::comm {

/// Ends the job because of an asynchronous error, which has no caller to throw to. It does not
/// return.
using Fail = std::function<void(const std::string&)>;

/// The interface to everything that needs CUDA or NCCL. Its implementation is a separate module,
/// which only ranks that compute on a GPU load.
class GpuBackend {
 public:
  struct Selected {
    int ordinal = 0;
    std::string pci;
  };

  /// Version numbers as CUDA and NCCL encode them. `driver_cuda` is 0 if there is no driver.
  struct Versions {
    int driver_cuda = 0, runtime = 0, nccl = 0;
  };

  virtual ~GpuBackend() = default;

  /// Returns the versions without opening a GPU.
  [[nodiscard]] virtual Versions versions() const = 0;

  /// Allocates memory on the current GPU.
  virtual std::shared_ptr<void> allocate(std::size_t bytes) = 0;
  /// Copies to or from GPU memory, and returns when the copy is done.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  /// Makes the GPU at the address `pci` the current device, or failing that the one at `ordinal`.
  /// Throws if CUDA cannot use it.
  virtual Selected select(const std::string& pci, int ordinal) = 0;

  /// Returns a new NCCL unique id. The calling process must live until every rank has connected
  /// with it.
  virtual std::string unique_id() = 0;

  /// Collective. Returns a non-blocking NCCL communicator, which reports asynchronous errors to
  /// `fail`.
  virtual std::unique_ptr<Group> connect(const std::string& id, int rank, int size,
                                         ProgressCounters& counters, Fail fail) = 0;

  /// Collective. Returns a plain, blocking NCCL communicator, which the caller owns.
  virtual ncclComm* open_plain(const std::string& id, int rank, int size,
                               ProgressCounters& counters) = 0;

  /// Stops the kernels of the communicators that connect() has returned. It may never return.
  virtual void abort() = 0;
  /// Has their destructors leave NCCL open, for a process that is about to _exit().
  /// NCCL would wait for ever on a CUDA graph that holds its collectives and is never destroyed.
  virtual void leave_open() = 0;

  /// Returns a communicator for GPU memory that copies through `host`.
  virtual std::unique_ptr<Group> through_host(Group& host, ProgressCounters& counters) = 0;
  /// Returns a communicator for host memory that copies through `device`.
  virtual std::unique_ptr<Group> through_device(Group& device, ProgressCounters& counters) = 0;
};

extern "C" GpuBackend* yoke_gpu_backend();

/// Loads the CUDA module. Throws std::runtime_error if this installation has none.
inline GpuBackend& load_gpu_backend() {
  void* module = dlopen(installed_file("lib/yoke/cuda.so").c_str(), RTLD_NOW);
  if (module == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<decltype(&yoke_gpu_backend)>(dlsym(module, "yoke_gpu_backend"))();
}

}  // namespace yoke::comm
