#include "tests/unit/kernel_bench.hpp"

namespace yoke::trainer::kernels {
namespace {

/// Draws images that hold at least one window.
Windows random_windows(KernelBench& bench, int channels, int kernel, int stride, int padding,
                       int dilation, bool ceil_mode = false) {
  const int span = dilation * (kernel - 1) + 1, least = std::max(1, span - 2 * padding);
  const int height = bench.between(least, 7), width = bench.between(least, 11);
  const auto count = [&](int side) {
    const int windows = (side + 2 * padding - span + (ceil_mode ? stride - 1 : 0)) / stride + 1;
    return (windows - 1) * stride >= side + padding ? windows - 1 : windows;
  };
  return {bench.between(1, 3), channels, height, width,   count(height),
          count(width),        kernel,   stride, padding, dilation};
}

/// Calls `use(output pixel, tap, input pixel)` for each tap that falls inside the image.
void each_meeting(const Windows& w, const std::function<void(int, int, int)>& use) {
  for (int out = 0; out < w.images * w.out_height * w.out_width; ++out) {
    const int image = out / w.out_width / w.out_height;
    for (int tap = 0; tap < w.kernel * w.kernel; ++tap) {
      const int row =
          out / w.out_width % w.out_height * w.stride - w.padding + tap / w.kernel * w.dilation;
      const int column = out % w.out_width * w.stride - w.padding + tap % w.kernel * w.dilation;
      if (row < 0 || row >= w.height || column < 0 || column >= w.width) continue;
      use(out, tap, (image * w.height + row) * w.width + column);
    }
  }
}

/// A convolution's tensors, and the results that it should give.
struct ConvolutionCase {
  Buffer x, weight, gradient;
  Doubles y = Doubles(gradient.size()), for_x = Doubles(x.size()),
          for_weight = Doubles(weight.size());

  ConvolutionCase(KernelBench& bench, const Windows& w, int out_channels, int weights)
      : x(bench.random(w.images * w.height * w.width * w.channels)),
        weight(bench.random(weights)),
        gradient(bench.random(w.images * w.out_height * w.out_width * out_channels)) {}

  void multiply(int output, int filter, int input) {
    y[output] += x[input] * weight[filter];
    for_x[input] += gradient[output] * weight[filter];
    for_weight[filter] += gradient[output] * x[input];
  }
};

/// Runs a call that writes to the address that it is given, and checks what it wrote.
void check_call(KernelBench& bench, const Doubles& expected,
                const std::function<Call(void*)>& call) {
  Buffer result(bench.type, expected.size());
  bench.backend->run(call(result.data()));
  result.check(expected);
}

}  // namespace

TEST_CASE("the pooling kernels agree with plain loops, and the first of equal values wins") {
  on_every_backend(6, [](KernelBench& bench, int round) {
    const int kernel = 2 + round % 3, padding = bench.between(0, kernel / 2);
    const auto w = random_windows(bench, bench.channels(), kernel, bench.between(1, 3), padding, 1,
                                  round % 2 == 1);
    Buffer x(bench.type, w.images * w.height * w.width * w.channels);
    for (std::size_t i = 0; i < x.size(); ++i) x.set(i, bench.between(-6, 2));
    auto gradient = bench.random(w.images * w.out_height * w.out_width * w.channels);
    Doubles y(gradient.size(), -HUGE_VAL), for_x(x.size());
    std::vector<int> winners(y.size());
    each_meeting(w, [&](int out, int /*tap*/, int in) {
      for (int c = 0, o = out * w.channels, i = in * w.channels; c < w.channels; ++c, ++o, ++i) {
        if (x[i] <= y[o]) continue;
        y[o] = x[i];
        winners[o] = i;
      }
    });
    for (std::size_t o = 0; o < y.size(); ++o) for_x[winners[o]] += gradient[o];
    std::vector<unsigned char> places(y.size(), 0xff);
    check_call(bench, y, [&](void* to) { return MaxPool{w, x.data(), to, places.data()}; });
    check_call(bench, for_x,
               [&](void* to) { return MaxPoolGradient{w, gradient.data(), places.data(), to}; });

    x.set(0, NAN);
    bench.backend->run(MaxPool{w, x.data(), gradient.data(), places.data()});
    CHECK(std::isnan(gradient[0]));
  });
}

TEST_CASE("the depthwise kernels agree with plain loops") {
  on_every_backend(6, [](KernelBench& bench, int round) {
    const int stride = round % 3 == 1 ? 2 : 1, dilation = round % 3 == 2 ? 2 : 1;
    const auto w = random_windows(bench, bench.channels(), 3, stride, dilation, dilation);
    ConvolutionCase it(bench, w, w.channels, 9 * w.channels);
    each_meeting(w, [&](int out, int tap, int in) {
      for (int c = 0; c < w.channels; ++c) {
        it.multiply(out * w.channels + c, 9 * c + tap, in * w.channels + c);
      }
    });
    void *x = it.x.data(), *weight = it.weight.data(), *gradient = it.gradient.data();
    check_call(bench, it.y, [&](void* to) { return Depthwise{w, x, weight, to, false}; });
    check_call(bench, it.for_x, [&](void* to) { return Depthwise{w, gradient, weight, to, true}; });
    check_call(bench, it.for_weight,
               [&](void* to) { return DepthwiseWeightGradient{w, x, gradient, to}; });
  });
}

TEST_CASE("the Winograd kernels agree with plain loops") {
  on_every_backend(4, [](KernelBench& bench, int round) {
    if (bench.backend->is_gpu()) return;
    const auto w = random_windows(bench, 16 + round % 2 * 16, 3, 1, 1, 1);
    const int outputs = 16 + round / 2 * 16;
    ConvolutionCase it(bench, w, outputs, 9 * outputs * w.channels);
    each_meeting(w, [&](int out, int tap, int in) {
      for (int i = 0; i < outputs * w.channels; ++i) {
        const int o = i / w.channels, c = i % w.channels;
        it.multiply(out * outputs + o, (9 * o + tap) * w.channels + c, in * w.channels + c);
      }
    });
    void *x = it.x.data(), *weight = it.weight.data(), *gradient = it.gradient.data();
    check_call(bench, it.y, [&](void* to) { return Winograd{w, outputs, x, weight, to, false}; });
    check_call(bench, it.for_x,
               [&](void* to) { return Winograd{w, outputs, gradient, weight, to, true}; });
    check_call(bench, it.for_weight,
               [&](void* to) { return WinogradWeightGradient{w, outputs, x, gradient, to}; });
  });
}

TEST_CASE("the image kernel gathers, shifts, flips, normalises and cuts out") {
  on_every_backend(8, [](KernelBench& bench, int round) {
    const int count = bench.between(1, 4), height = bench.between(1, 13),
              width = bench.between(1, 13);
    const int sources = round % 3 == 0 ? 3 : 1, channels = round % 3 == 1 ? 1 : 3;
    const bool gathers = (round & 1) != 0, moves = (round & 2) != 0, cuts = (round & 4) != 0;
    std::vector<unsigned char> pixels((gathers ? 5 : count) * height * width * sources);
    for (auto& pixel : pixels) pixel = bench.between(0, 255);
    std::vector<long> index, top, left, direction, cutout_row, cutout_column;
    for (int image = 0; image < count; ++image) {
      index.push_back(gathers ? bench.between(0, 4) : image);
      direction.push_back(moves ? 2 * bench.between(0, 1) - 1 : 1);
      top.push_back(moves ? bench.between(-2, 2) : 0);
      left.push_back(moves ? bench.between(-2, 2) + (direction.back() < 0 ? width - 1 : 0) : 0);
      cutout_row.push_back(bench.between(0, height - 1));
      cutout_column.push_back(bench.between(0, width - 1));
    }
    auto gain = bench.floats(channels, 0.01, 0.02), offset = bench.floats(channels, -2, -1);
    Doubles expected;
    for (int i = 0; i < count * height * width * channels; ++i) {
      const int c = i % channels, column = i / channels % width,
                row = i / channels / width % height;
      const int image = i / channels / width / height;
      const auto r = row + top[image], k = column * direction[image] + left[image];
      const bool inside = r >= 0 && r < height && k >= 0 && k < width;
      const int byte =
          inside ? pixels[((index[image] * height + r) * width + k) * sources + c % sources] : 0;
      const auto near = [](long distance, int side) {
        return distance >= -side / 4 && distance < side / 4;
      };
      const bool blank = cuts && near(row - cutout_row[image], height) &&
                         near(column - cutout_column[image], width);
      expected.push_back(blank ? 0 : byte * gain[c] + offset[c]);
    }
    const bool as_floats = bench.between(0, 1) == 1;
    Buffer images(as_floats ? NumberType::fp32 : bench.type, expected.size());
    const auto given = [](bool wanted, const std::vector<long>& row) {
      return wanted ? row.data() : nullptr;
    };
    bench.backend->run(Images{
        count, height, width, sources, channels, pixels.data(), given(gathers, index),
        given(moves, top), given(moves, left), given(moves, direction), given(cuts, cutout_row),
        given(cuts, cutout_column), gain.floats(), offset.floats(), images.data(), as_floats});
    images.check(expected);
  });
}

}  // namespace yoke::trainer::kernels
