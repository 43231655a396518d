#pragma once

#include <functional>
#include <memory>
#include <string>

#include "runtime/health/pulse.hpp"
#include "yoke/communicator.hpp"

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

  virtual ~GpuBackend() = default;

  /// Makes the GPU at `pci` the current one, or else the one at `ordinal`. Throws if CUDA cannot use it.
  virtual Selected select(const std::string& pci, int ordinal) = 0;

  /// The caller must live until every rank has connected with it.
  virtual std::string unique_id() = 0;

  virtual std::unique_ptr<Communicator> connect(const std::string& id, int rank, int size, health::Pulse& pulse,
                                                Fail fail) = 0;

  /// Stops the communicator's kernels. May never return.
  virtual void abort() = 0;

  /// A communicator for GPU memory that copies through `host`; or the other way round.
  virtual std::unique_ptr<Communicator> through_host(Communicator& host, int size, health::Pulse& pulse) = 0;
  virtual std::unique_ptr<Communicator> through_device(Communicator& device, int size, health::Pulse& pulse) = 0;
};

inline constexpr auto gpu_module = "lib/yoke/cuda.so";

}  // namespace yoke::comm

extern "C" yoke::comm::GpuBackend* yoke_gpu_backend();
