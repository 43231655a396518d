#pragma once

#include <optional>

#include "trainer/data/batch_decoder.hpp"
#include "trainer/data/batch_mixer.hpp"
#include "trainer/data/batch_transform.hpp"
#include "trainer/kernels/survey.hpp"

namespace yoke::trainer {

/// A batch on the host, before it is augmented and normalised.
struct RawBatch {
  Samples samples;  ///< Files that could not be read are left out.
  std::int64_t unreadable = 0;
  /// The table of choices comes first. The pixels follow, unless the device holds all the data. The
  /// table of blends is the last, if there is one. A batch with no samples has no tensors.
  std::vector<at::Tensor> tensors{};
};

/// Turns sample indices into normalised batches on the device. Arrays are kept on the device if
/// they fit, and gathered there. Image files are decoded ahead, into pinned memory.
class DataLoader {
 public:
  /// With `spare_device`, arrays stay on the host even if they fit.
  DataLoader(World& world, const Dataset& data, const Preprocessing& preprocessing,
             c10::Device device, std::int64_t seed, bool spare_device = false);

  /// Sets the batches that fetch() will give, in place of any that are left. Files are decoded
  /// ahead for as many as are `taken_together`, and two more.
  void start(std::deque<Samples> batches, Augmentation augmentation, std::int64_t epoch,
             std::int64_t taken_together = 1);
  /// Adds batches after those.
  void append(std::deque<Samples> batches);

  /// Waits for the files of the next `batches`, as far as they are decoded ahead. Returns how the
  /// storage has failed, or "".
  std::string read_failure(std::int64_t batches);
  /// Does the host's half of the work for the next batch. Throws ReadFailure.
  RawBatch fetch();
  /// Does the device's half on a RawBatch's tensors, which a CUDA graph can capture.
  [[nodiscard]] Batch prepare(const std::vector<at::Tensor>& on_device,
                              const kernels::KernelSet& kernels) const;
  /// Returns a way to try the kernel that prepare() can take.
  [[nodiscard]] kernels::Site site(Augmentation augmentation) const;

  /// Returns `count` images of noise, with labels.
  [[nodiscard]] Batch noise(std::int64_t count) const;

  [[nodiscard]] c10::Device device() const { return device_; }
  [[nodiscard]] bool reads_files() const { return decoder_.has_value(); }
  /// Returns the files that could not be read since the last call, with the reasons.
  BadSamples take_bad_files();

 private:
  void decode_ahead();
  [[nodiscard]] at::Tensor host_tensor(at::IntArrayRef sizes, c10::ScalarType type) const;
  [[nodiscard]] at::Tensor random_pixels(std::int64_t count) const;
  [[nodiscard]] bool device_has_all_pixels() const;
  [[nodiscard]] at::Tensor host_pixels(std::int64_t count) const;

  const Dataset& data_;
  c10::Device device_;
  std::int64_t seed_;
  Augmenter augmenter_;
  BatchTransform transform_;
  BatchMixer mixer_;
  at::Tensor all_pixels_;  ///< It is undefined for image files.
  std::int64_t batches_ahead_ = 0;
  std::deque<Samples> waiting_;
  std::deque<at::Tensor> decoding_;  ///< These are the pixels of the decoder's batches.
  std::optional<BatchDecoder> decoder_;
};

}  // namespace yoke::trainer
