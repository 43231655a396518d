#pragma once

#include <cstdint>

namespace yoke::trainer {

struct Augmentation {
  bool padded_crop = false;   ///< a shift of up to an eighth of the side
  bool resized_crop = false;  ///< for image folders; images of one size get the padded crop instead
  bool flip = false;
  bool cutout = false;  ///< a square of half the side is blanked
};

/// How a model is trained unless flags say otherwise.
struct Recipe {
  std::int64_t batch_per_gpu = 128;
  std::int64_t safe_batch = 2048;  ///< past this global batch, scaling the rate no longer keeps the accuracy
  std::int64_t rate_batch = 128;   ///< the global batch that the rates are right for
  double sgd_rate = 0.1;
  double adam_rate = 1e-3;
  double weight_decay = 0;  ///< for SGD and Adam; AdamW's is always 0.05
  bool nesterov = false;
  double max_gradient_norm = 0;
  double label_smoothing = 0;
  std::int64_t epochs = 10;
  Augmentation augment{};
  std::int64_t image_size = 32;  ///< for image folders
  bool colour_only = false;      ///< grey images are given three channels, as published weights expect
};

/// Goyal et al. 2017, "Accurate, Large Minibatch SGD".
inline constexpr Recipe imagenet_recipe{.batch_per_gpu = 128,
                                        .safe_batch = 8192,
                                        .rate_batch = 256,
                                        .weight_decay = 1e-4,
                                        .nesterov = true,
                                        .label_smoothing = 0.1,
                                        .epochs = 90,
                                        .augment = {.resized_crop = true, .flip = true},
                                        .image_size = 224,
                                        .colour_only = true};

}  // namespace yoke::trainer
