#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <mutex>
#include <vector>

#include "yoke/world.hpp"

namespace yoke::step {

/// All-reduces gradients in buckets while the backward pass is still running, as DDP's does.
class Reducer {
 public:
  /// What happened to a parameter's gradient between arm() and finish().
  struct GradState {
    bool arrived = false;  ///< The backward pass reached the parameter.
    bool present = false;  ///< It had a gradient when its bucket was filled.
    at::Tensor late{};     ///< This came after the bucket had left, and is not in the all-reduce.
  };

  /// With `compress`, gradients travel as bfloat16.
  Reducer(World& world, std::vector<at::Tensor> parameters, bool compress);
  ~Reducer();

  /// Collective: says that the next backward pass is the last before finish(). This rank's
  /// gradients are multiplied by `weight`.
  void arm(double weight);
  /// Collective: afterwards each parameter's grad() is the sum over the ranks.
  void finish();
  /// Takes back arm(), after a capture that failed before finish().
  void disarm() { armed_ = false; }
  void clear();
  /// Makes each grad() the result of the last all-reduce, which a graph's replay does not do.
  void expose_gradients();

  [[nodiscard]] const std::vector<GradState>& states() const { return states_; }
  /// Returns whether a backward pass has run since finish().
  [[nodiscard]] bool has_local_gradients() const { return has_local_gradients_; }
  /// Returns a number that grows whenever the buckets have moved, or are about to.
  [[nodiscard]] std::int64_t layout_version() const { return layout_version_; }

  /// From the next arm() on, this parameter's gradient waits for finish(), so that no other
  /// gradient waits for it. All ranks must make the same calls.
  void hold_back(std::size_t index);

  /// From the next arm() on, a bucket is full at so many bytes. All ranks must give the same.
  void set_bucket_bytes(std::int64_t bytes);
  [[nodiscard]] std::int64_t bucket_bytes() const { return bucket_bytes_; }
  [[nodiscard]] std::int64_t total_bytes() const { return total_bytes_; }

  /// While `sums` is defined, each all-reduce adds the squared norm of this rank's gradient to its
  /// first element, and that of the result to its second. The parameters must be float.
  void measure_norms(at::Tensor sums) { norms_ = std::move(sums); }

 private:
  struct Bucket {
    std::vector<std::int64_t> members, offsets;
    std::int64_t elements = 0;
    bool held = false;
    at::Tensor flat;
    at::Tensor numbers;  ///< This is `flat` as real numbers.
    at::Tensor wire;     ///< This is `numbers`, or a copy in the type that travels.
    std::vector<at::Tensor> views;
    std::size_t missing = 0;
  };

  void invalidate_layout();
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
  std::vector<GradState> states_;
  std::mutex mutex_;
  at::Tensor norms_;
  std::int64_t total_bytes_ = 0, bucket_bytes_ = 0;
  std::size_t started_ = 0;
  std::int64_t all_reduces_ = 0, layout_version_ = 0;
  double weight_ = 1;
  bool armed_ = false, has_local_gradients_ = false, laid_out_ = false;
};

}  // namespace yoke::step
