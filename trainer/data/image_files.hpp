#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "trainer/data/image.hpp"
#include "trainer/data/pixel_notes.hpp"
#include "trainer/data/sample_files.hpp"
#include "trainer/data/shape.hpp"
#include "yoke/scaling.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer {

/// Reads image files as samples of one shape. Each image is first reduced to a working copy that is
/// just large enough for its crops. The node caches these copies while there is room. A sample is
/// the same whether it comes from the cache or from its file.
class ImageFiles {
 public:
  /// Collective. A centre crop takes `crop_ratio` of the shorter side.
  ImageFiles(World& world, std::unique_ptr<SampleFiles> files, Shape shape, double crop_ratio,
             std::int64_t cache_bytes);

  [[nodiscard]] const SampleFiles& files() const { return *files_; }
  [[nodiscard]] std::string path(std::int64_t sample) const { return files_->path(sample); }

  struct View {
    /// If this is set, it chooses a random resized crop. Otherwise the centre is cropped.
    std::optional<Random> crop;
    bool mirrored = false;
  };

  /// Writes a sample's pixels to `out`. Any thread may call it. Throws ReadFailure if the storage
  /// fails, and another std::runtime_error if the file cannot be used.
  void load(std::int64_t sample, View view, std::uint8_t* out) const;
  /// Decodes a sample's file, even if the cache has it, and throws as load() does.
  void check(std::int64_t sample) const { (void)decode(sample); }

  PixelNotes& notes() { return notes_; }

  /// Returns the seconds that load() has spent since the last call: first on reading files, and
  /// second on everything else.
  std::pair<double, double> take_times();

 private:
  [[nodiscard]] Image decode(std::int64_t sample) const;
  [[nodiscard]] Image working_copy(std::int64_t sample) const;
  void add_to_cache(std::int64_t sample, const Image& image) const;
  [[nodiscard]] std::atomic_ref<std::int64_t> cache_word(std::int64_t index) const;

  std::unique_ptr<SampleFiles> files_;
  Shape shape_;
  double crop_ratio_;
  int working_side_;
  /// The cache begins with 64-bit words: the number of bytes in use, and then the offset of each
  /// sample's working copy, or 0 if it is not cached. The copies follow, each after its width and
  /// height.
  std::shared_ptr<std::uint8_t> cache_;
  std::int64_t cache_bytes_ = 0;
  mutable std::atomic<double> reading_ = 0, loading_ = 0;
  mutable PixelNotes notes_;
};

}  // namespace yoke::trainer
