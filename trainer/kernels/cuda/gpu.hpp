#pragma once

// The entry of the module kernels_cuda, which only a rank on a GPU loads.

#include <functional>
#include <memory>
#include <string>

#include "base/cache.hpp"
#include "trainer/kernels/backend.hpp"

namespace yoke::trainer::kernels {

/// The GPU that is current on the calling thread. Its methods throw std::runtime_error.
class Gpu {
 public:
  /// This returns the stream on which the calling thread is to launch.
  using CurrentStream = std::function<void*()>;
  /// This returns so many bytes of zeros on the GPU, which are ready on the current stream.
  using Allocate = std::function<std::shared_ptr<void>(std::size_t bytes)>;

  virtual ~Gpu() = default;

  /// Returns the model and the number of multiprocessors, which tells a MIG slice from a card.
  [[nodiscard]] virtual std::string name() const = 0;
  /// Compiles the kernels unless the cache has them, and loads them.
  [[nodiscard]] virtual std::unique_ptr<Backend> load(NumberType type, Cache& cache,
                                                      CurrentStream current_stream,
                                                      Allocate allocate) const = 0;
};

}  // namespace yoke::trainer::kernels

extern "C" yoke::trainer::kernels::Gpu* yoke_current_gpu();
