#pragma once

#include <c10/core/Device.h>

#include "base/cache.hpp"
#include "trainer/report/console.hpp"

namespace yoke::trainer {

/// Remembers which of two ways was the faster on each kind of hardware. Timings are noisy, so the
/// same command would otherwise choose differently, and give other weights.
///
/// The first rank of each machine speaks for it. The methods that take a key are collective.
class Timings {
 public:
  Timings(World& world, Console& console, c10::Device device)
      : world_(world), console_(console), device_(device) {}

  [[nodiscard]] bool speaks() const {
    return world_.members()[world_.rank()].machine == world_.rank();
  }

  /// Returns whether the new way is the faster on every machine, if they all know.
  std::optional<bool> recall(const std::string& key);

  /// Returns the same after a measurement, which only counts on a rank that speaks(). An answer
  /// that another job has stored meanwhile wins over it.
  bool settle(const std::string& key, bool faster);

  Cache& cache() { return cache_; }

 private:
  [[nodiscard]] std::string whole_key(const std::string& key) const;

  World& world_;
  Console& console_;
  c10::Device device_;
  Cache cache_ = Cache::of_user("kernels");
  bool warned_ = false;
};

}  // namespace yoke::trainer
