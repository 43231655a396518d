#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

#include "trainer/data/image.hpp"
#include "trainer/shape.hpp"
#include "yoke/scaling.hpp"
#include "yoke/world.hpp"

namespace yoke::trainer {

/// Reads image files as samples of one shape. Each is first reduced to a working copy that is just large enough for its
/// crops. Those copies are cached for the node while there is room, so a cached and a streamed sample are the same.
class ImageFiles {
 public:
  /// Collective. `paths` is as in Listing. A centre crop takes `crop_ratio` of the shorter side.
  ImageFiles(World& world, std::filesystem::path root, std::string paths, Shape shape, double crop_ratio,
             std::int64_t cache_bytes);

  [[nodiscard]] std::string path(std::int64_t sample) const { return root_ / &paths_[starts_[sample]]; }

  struct View {
    std::optional<Random> crop;  ///< for a random resized one; else the centre is taken
    bool mirrored = false;
  };

  /// Any thread may call it. Throws std::runtime_error for a file that cannot be used.
  void load(std::int64_t sample, View view, std::uint8_t* out) const;

  /// The seconds that load() has spent waiting for storage, and on the rest, since the last call.
  std::pair<double, double> take_times();

 private:
  [[nodiscard]] Image working_copy(std::int64_t sample) const;
  void remember(std::int64_t sample, const Image& image) const;
  [[nodiscard]] std::atomic_ref<std::int64_t> word(std::int64_t index) const;

  std::filesystem::path root_;
  std::string paths_;
  std::vector<std::size_t> starts_;
  Shape shape_;
  double crop_ratio_;
  int working_side_;
  /// Words: the bytes in use, then where each sample's copy is (0 if nowhere). Then the copies, each after its size.
  std::shared_ptr<std::uint8_t> cache_;
  std::int64_t cache_bytes_ = 0;
  mutable std::atomic<double> reading_ = 0, loading_ = 0;
};

}  // namespace yoke::trainer
