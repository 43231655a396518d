#pragma once

#include "trainer/kernels/survey.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer::kernels {

/// Compares a set of kernels `with` one more against the same set `without` it, on this rank. It
/// reseeds the device's generator. Its methods throw c10::OutOfMemoryError.
struct Trial {
  World& world;
  c10::Device device;
  KernelSet with, without;
  bool training;   ///< The backward pass counts too.
  bool use_graph;  ///< The training steps are replayed, so their launches cost nothing.

  /// Returns how a result differs by more than rounding explains, or "".
  [[nodiscard]] std::string check(const Site& site, std::int64_t samples) const;

  struct Seconds {
    double with = 0, without = 0;
  };

  [[nodiscard]] Seconds time(const Site& site, std::int64_t samples) const;
};

}  // namespace yoke::trainer::kernels
