#pragma once

#include <ATen/core/Tensor.h>

#include <deque>
#include <map>
#include <optional>
#include <utility>

#include "trainer/data/dataset.hpp"
#include "trainer/data/thread_pool.hpp"
#include "trainer/models/recipe.hpp"

namespace yoke::trainer {

using Samples = std::vector<std::int64_t>;

/// Adds `samples` to a list of batches, in pieces of at most `size`. Returns how many; with no samples, one that is
/// empty.
std::int64_t append_pieces(std::deque<Samples>& batches, std::span<const std::int64_t> samples, std::int64_t size);

/// A batch as bytes, before it is augmented and normalised.
struct RawBatch {
  Samples samples;    ///< without the files that could not be read
  bool whole = true;  ///< there were no such files
  at::Tensor choices{};
  at::Tensor pixels{};  ///< undefined if the device holds all the data

  /// Does not wait for the device.
  [[nodiscard]] RawBatch to(c10::Device device) const;
};

struct Batch {
  Samples samples;
  at::Tensor images, labels;
};

/// Turns sample numbers into normalised batches on the device. Arrays are gathered there if they fit. Files are decoded
/// ahead, on the rank's own and spare cores, into pinned memory. A sample's augmentation depends only on the seed, the
/// epoch and the sample.
class Feeder {
 public:
  Feeder(World& world, const Dataset& data, const Preprocessing& preprocessing, c10::Device device, std::int64_t seed);

  /// Sets the batches that next() will give, in place of any that are left.
  void start(std::deque<Samples> batches, Augmentation augment, std::int64_t epoch);
  Batch next() { return prepare(fetch().to(device_)); }

  /// The two halves of next(): the host's, and the device's, which a CUDA graph can hold.
  RawBatch fetch();
  [[nodiscard]] Batch prepare(const RawBatch& on_device) const;

  [[nodiscard]] bool reads_files() const { return pool_.has_value(); }

  /// `count` images of noise, with labels.
  [[nodiscard]] Batch stand_in(std::int64_t count) const;

  /// Those met since the last call, and why they are bad.
  std::map<std::string, std::string> take_bad_files() { return std::exchange(bad_files_, {}); }

 private:
  struct Decoding {
    Samples samples;
    at::Tensor pixels;
    std::vector<std::string> errors;
  };

  void decode_ahead();
  RawBatch take_decoded();
  [[nodiscard]] at::Tensor host_tensor(at::IntArrayRef sizes, c10::ScalarType type) const;
  [[nodiscard]] at::Tensor choices_for(const Samples& samples) const;
  [[nodiscard]] at::Tensor transform(at::Tensor pixels, const at::Tensor& choices, Augmentation augment) const;
  [[nodiscard]] bool is_flipped(Random& random) const { return random.below(2) == 1 && augment_.flip; }
  [[nodiscard]] Random random_for(std::int64_t sample, std::uint64_t purpose) const;

  World& world_;
  const Dataset& data_;
  c10::Device device_;
  std::int64_t seed_, epoch_ = 0;
  Augmentation augment_;
  at::Tensor resident_, gain_, offset_, rows_, columns_;
  std::deque<Samples> waiting_;
  std::deque<std::pair<std::shared_ptr<Decoding>, std::future<void>>> decoding_;
  std::map<std::string, std::string> bad_files_;
  std::optional<ThreadPool> pool_;
};

}  // namespace yoke::trainer
