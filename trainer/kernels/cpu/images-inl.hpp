// Gathers, augments and normalises a batch, one image at a time.

namespace yoke::trainer::kernels::HWY_NAMESPACE {

/// Writes an image's bytes after the shift and the flip, with the result's number of channels.
inline void arrange(const Images& call, int image, const std::uint8_t* source, std::uint8_t* to) {
  const bool moves = call.top != nullptr;
  const auto top = moves ? call.top[image] : 0;
  const auto left = moves ? call.left[image] : 0;
  const auto direction = moves ? call.direction[image] : 1;
  const int width = call.width, channels = call.channels, source_channels = call.source_channels;
  const int channel_step = source_channels == 1 ? 0 : 1;
  std::memset(to, 0, call.height * width * channels);
  for (long row = std::max(0L, -top); row < call.height - std::max(0L, top); ++row) {
    const auto* line = source + (row + top) * width * source_channels;
    for (int c = 0; c < channels; ++c) {
      for (int column = 0; column < width; ++column) {
        const auto from = column * direction + left;
        if (from < 0 || from >= width) continue;
        to[(row * width + column) * channels + c] = line[from * source_channels + c * channel_step];
      }
    }
  }
}

/// `gains` and `offsets` repeat the channels' values for as many pixels as a vector has lanes.
template <class V>
void normalise_bytes(const std::uint8_t* from, int count, const std::vector<float>& gains,
                     const std::vector<float>& offsets, typename V::Number* to) {
  const int period = static_cast<int>(gains.size());
  const float *gain = gains.data(), *offset = offsets.data();
  int at = 0;
  for (int phase = 0; at + V::lanes <= count; at += V::lanes) {
    const auto values = hn::ConvertTo(V::d, hn::PromoteTo(V::ints, hn::LoadU(V::bytes, from + at)));
    V::store(to, at, hn::MulAdd(values, V::floats(gain + phase), V::floats(offset + phase)));
    phase = phase + V::lanes == period ? 0 : phase + V::lanes;
  }
  for (; at < count; ++at) {
    V::store_one(to, at, fmaf(from[at], gain[at % period], offset[at % period]));
  }
}

template <class Number>
void cut_out(const Images& call, int image, Number* to) {
  const auto rows = cutout_range(call.cutout_row[image], call.height);
  const auto columns = cutout_range(call.cutout_column[image], call.width);
  for (int row = rows.first; row < rows.end; ++row) {
    std::fill(to + (row * call.width + columns.first) * call.channels,
              to + (row * call.width + columns.end) * call.channels, Number{});
  }
}

template <class V>
void run(const Images& call, const ParallelFor& parallel_for) {
  if constexpr (!std::is_same_v<typename V::Number, float>) {
    if (call.as_floats) return run<Vectors<float, 8>>(call, parallel_for);
  }
  std::vector<float> gains, offsets;
  for (int i = 0; i < call.channels * V::lanes; ++i) {
    gains.push_back(call.gain[i % call.channels]);
    offsets.push_back(call.offset[i % call.channels]);
  }
  const int pixels = call.height * call.width, size = pixels * call.channels;
  const bool as_stored = call.top == nullptr && call.source_channels == call.channels;
  Chunks(call.count, size, parallel_for).each([&](Range images) {
    std::vector<std::uint8_t> arranged(as_stored ? 0 : size);
    for (int image = images.first; image < images.end; ++image) {
      const long index = call.stored_index != nullptr ? call.stored_index[image] : image;
      const auto* source = call.pixels + index * pixels * call.source_channels;
      auto* to = static_cast<typename V::Number*>(call.images) + image * size;
      if (!as_stored) arrange(call, image, source, arranged.data());
      normalise_bytes<V>(as_stored ? source : arranged.data(), size, gains, offsets, to);
      if (call.cutout_row != nullptr) cut_out(call, image, to);
    }
  });
}

}  // namespace yoke::trainer::kernels::HWY_NAMESPACE
