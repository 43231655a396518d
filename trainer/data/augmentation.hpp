#pragma once

namespace yoke::trainer {

struct Augmentation {
  bool padded_crop = false;   ///< The image is shifted by up to an eighth of its side.
  bool resized_crop = false;  ///< Data other than image files gets the padded crop instead.
  bool flip = false;
  bool cutout = false;  ///< A square of half the side is blanked.
  bool jitter = false;  ///< Brightness, contrast and saturation change by up to 40%.
  bool mixup = false, cutmix = false;

  [[nodiscard]] bool mixes() const { return mixup || cutmix; }
  /// Returns whether a batch needs a table of blends.
  [[nodiscard]] bool blends() const { return jitter || mixes(); }
};

}  // namespace yoke::trainer
