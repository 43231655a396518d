#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <mutex>
#include <vector>

#include "yoke/world.hpp"

namespace yoke {

/// Copies gradients into a few flat tensors as the backward pass makes them, and starts each one's sum once it is full.
class Buckets {
 public:
  /// What became of a parameter between arm() and finish().
  struct Fate {
    bool arrived = false;  ///< the backward pass reached it
    bool present = false;  ///< it had a gradient for its bucket
    at::Tensor late{};     ///< a gradient that came after its bucket had left, and is not in the sum
  };

  Buckets(World& world, std::vector<at::Tensor> parameters, bool compress);
  ~Buckets();

  /// Collective: the next backward pass is the last before finish(). This rank's gradients count `weight` times.
  void arm(double weight);
  /// Collective: afterwards each parameter's grad() is the sum.
  void finish();
  void clear();

  [[nodiscard]] const std::vector<Fate>& fates() const { return fates_; }
  /// Whether a backward pass has run since finish().
  [[nodiscard]] bool has_unsummed() const { return unsummed_; }

  /// From the next arm() on, this gradient waits for finish(), so that no other waits for it. All ranks must agree.
  void hold_back(std::size_t index);

 private:
  struct Bucket {
    std::vector<std::int64_t> members, offsets;
    std::int64_t elements = 0;
    bool held = false;
    at::Tensor flat;
    at::Tensor numbers, wire;  ///< `flat` as real numbers; and the same, or a copy in the type that travels
    std::vector<at::Tensor> views;
    std::size_t missing = 0;
  };

  void lay_out();
  void allocate(Bucket& bucket) const;
  void follow_arrivals();
  void arrived(std::size_t index);
  const at::Tensor& fill(const Bucket& bucket);

  World& world_;
  std::vector<at::Tensor> parameters_;
  bool compress_;
  std::vector<std::function<void()>> hook_removers_;
  std::vector<std::int64_t> order_, arrivals_;
  std::vector<bool> held_;
  std::vector<Bucket> buckets_;
  std::vector<std::size_t> bucket_of_;
  std::vector<Fate> fates_;
  std::mutex mutex_;
  std::size_t started_ = 0;
  std::int64_t sums_ = 0;
  double weight_ = 1;
  bool armed_ = false, unsummed_ = false, laid_out_ = false;
};

}  // namespace yoke
