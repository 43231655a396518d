#pragma once

#include <cstdint>

#include "trainer/data/augmentation.hpp"
#include "trainer/data/shape.hpp"
#include "yoke/scaling.hpp"

namespace yoke::trainer {

/// Says how a model is trained with Muon and with LARS. The learning rates are for the Recipe's
/// reference batch.
struct LargeBatchRecipe {
  double muon_learning_rate = 1e-3;
  double muon_weight_decay = 0.1;
  /// A run of a few dozen training steps needs a shorter memory.
  double muon_momentum = 0.9;
  std::int64_t muon_safe_batch = 4096;
  double lars_learning_rate = 2;
  /// Only biases feel this norm. Without batch norm, they cannot bear LARS's learning rate.
  double lars_max_gradient_norm = 0;
  std::int64_t lars_gain = 1;  ///< Its safe batch is so many times that of SGD.
};

/// Says how a model is trained unless flags say otherwise.
struct Recipe {
  std::int64_t batch_per_gpu = 128;
  /// Past this global batch, scaling the learning rate no longer keeps the accuracy.
  std::int64_t safe_batch = 2048;
  std::int64_t reference_batch = 128;  ///< The learning rates are right for this global batch.
  double sgd_learning_rate = 0.1;
  double adam_learning_rate = 1e-3;
  double weight_decay = 0;  ///< It is for SGD, Adam and LARS. AdamW's is always 0.05.
  bool nesterov = false;
  double max_gradient_norm = 0;
  double label_smoothing = 0;
  std::int64_t epochs = 10;
  Augmentation augment{};
  std::int64_t image_size = 32;  ///< Image files are brought to this side.
  bool colour_only = false;      ///< Grey images get three channels, as published weights expect.
  OptimizerKind optimizer = OptimizerKind::sgd;
  double fine_tuning_learning_rate = 2e-3;  ///< It is for AdamW, and a global batch of 32.
  double warmup_share = 0;  ///< Unless it is 0, the warm-up takes this part of the run.
  bool balances_classes = false;
  LargeBatchRecipe large_batch{};
};

/// This follows Goyal et al. 2017, "Accurate, Large Minibatch SGD". LARS has MLPerf's learning rate
/// of 11 at a batch of 3,200.
inline constexpr Recipe imagenet_recipe{
    .batch_per_gpu = 128,
    .safe_batch = 8192,
    .reference_batch = 256,
    .weight_decay = 1e-4,
    .nesterov = true,
    .label_smoothing = 0.1,
    .epochs = 90,
    .augment = {.resized_crop = true, .flip = true},
    .image_size = 224,
    .colour_only = true,
    .large_batch = {.muon_safe_batch = 16384, .lars_learning_rate = 3.1, .lars_gain = 2}};

/// Nothing is known of an exported model. AdamW at a modest learning rate, with clipping, trains
/// convolutional networks and transformers alike.
constexpr Recipe exported_recipe(Shape image) {
  const bool large = image.height >= 128 && image.width >= 128;
  return {.batch_per_gpu = 64,
          .safe_batch = 4096,
          .reference_batch = 64,
          .sgd_learning_rate = 0.02,
          .adam_learning_rate = 3e-4,
          .weight_decay = 1e-4,
          .max_gradient_norm = 1,
          .label_smoothing = 0.1,
          .epochs = 30,
          .augment = {.padded_crop = !large, .resized_crop = large, .flip = true},
          .image_size = image.height,
          .colour_only = image.channels == 3,
          .optimizer = OptimizerKind::adamw,
          .fine_tuning_learning_rate = 1e-4,
          .large_batch = {
              .muon_learning_rate = 5e-4, .muon_safe_batch = 8192, .lars_learning_rate = 0.5}};
}

}  // namespace yoke::trainer
