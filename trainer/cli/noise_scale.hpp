#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

namespace yoke::trainer {

/// Estimates the gradient noise scale of a run (McCandlish et al. 2018). With a global batch B, the
/// training steps to a given accuracy go as 1 + scale / B. The members' names are stored keys.
struct NoiseScale {
  /// The measured steps made progress that would take so many steps at an infinite batch, or so
  /// many samples at a batch of one.
  double fewest_steps = 0, fewest_samples = 0;

  /// Adds so many `steps`. Over them, `of_ranks` is the sum of the squared norms of each rank's
  /// part of the gradient, and `of_all` that of the whole gradient. `squared_shares` is the sum of
  /// the squares of the ranks' shares of the `batch`.
  void add(double steps, double of_ranks, double of_all, double squared_shares, double batch) {
    // Noise adds as much to one sum as to the other. The true gradient adds less to the first.
    const double signal = (1 - of_ranks / of_all) / (1 - squared_shares);
    fewest_steps += steps * signal;
    fewest_samples += steps * batch * (1 - signal);
  }

  /// Returns nothing until the true gradient has shown through the noise.
  [[nodiscard]] std::optional<double> samples() const {
    if (fewest_steps <= 0) return std::nullopt;
    return std::max(fewest_samples / fewest_steps, 0.0);
  }
};

}  // namespace yoke::trainer
