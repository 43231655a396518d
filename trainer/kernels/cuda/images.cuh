#pragma once

// Gathers, augments and normalises a batch. The tiling's rows are the pixels, with one lane.

#include "trainer/kernels/cuda/tile.cuh"
#include "trainer/kernels/formulas.hpp"

namespace yoke::trainer::kernels::cuda {

inline bool is_cut_out(const Images& call, int image, int row, int column) {
  if (call.cutout_row == nullptr) return false;
  const auto rows = cutout_range(call.cutout_row[image], call.height);
  const auto columns = cutout_range(call.cutout_column[image], call.width);
  return row >= rows.first && row < rows.end && column >= columns.first && column < columns.end;
}

/// Returns the bytes of the pixel that lands here, or null for the padding.
inline const unsigned char* source_pixel(const Images& call, int image, long row, long column) {
  if (call.top != nullptr) {
    row += call.top[image];
    column = column * call.direction[image] + call.left[image];
  }
  if (row < 0 || row >= call.height || column < 0 || column >= call.width) return nullptr;
  const long index = call.stored_index != nullptr ? call.stored_index[image] : image;
  return call.pixels + ((index * call.height + row) * call.width + column) * call.source_channels;
}

template <class V>
void run(const Images& call, const Tiling& tiling) {
  Tile<V::width>(tiling).each_row([&](int pixel) {
    const int line = pixel / call.width, column = pixel % call.width;
    const int image = line / call.height, row = line % call.height;
    const auto* source = source_pixel(call, image, row, column);
    const bool blank = is_cut_out(call, image, row, column);
    for (int c = 0; c < call.channels; ++c) {
      const int byte = source != nullptr ? source[call.source_channels == 1 ? 0 : c] : 0;
      const float value = blank ? 0 : fmaf(static_cast<float>(byte), call.gain[c], call.offset[c]);
      if (call.as_floats) {
        store_one<Fp32>(call.images, pixel * call.channels + c, value);
      } else {
        store_one<typename V::Type>(call.images, pixel * call.channels + c, value);
      }
    }
  });
}

}  // namespace yoke::trainer::kernels::cuda
