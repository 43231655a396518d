#include "tests/unit/kernel_bench.hpp"

namespace yoke::trainer::kernels {
namespace {

constexpr double selu_alpha = 1.6732632423543772, selu_lambda = 1.0507009873554805;

double activated(Activation activation, double x) {
  if (activation == Activation::selu) return selu_lambda * (x > 0 ? x : selu_alpha * std::expm1(x));
  if (activation == Activation::relu6) return std::clamp(x, 0.0, 6.0);
  return activation == Activation::relu ? std::max(x, 0.0) : x;
}

double slope_at_output(Activation activation, double y) {
  if (activation == Activation::selu) return y > 0 ? selu_lambda : y + selu_lambda * selu_alpha;
  if (activation == Activation::none) return 1;
  return y > 0 && (activation == Activation::relu || y < 6) ? 1 : 0;
}

/// Returns the sum of `term(i)` over each channel's values.
Doubles channel_sums(Rows rows, const std::function<double(int)>& term) {
  Doubles sums(rows.channels);
  for (int i = 0; i < rows.count * rows.channels; ++i) sums[i % rows.channels] += term(i);
  return sums;
}

Doubles each_of(int count, const std::function<double(int)>& value) {
  Doubles values(count);
  for (int i = 0; i < count; ++i) values[i] = value(i);
  return values;
}

void check_batch_norm(KernelBench& bench, Rows rows, Activation activation, bool adds) {
  const int channels = rows.channels, size = rows.count * channels;
  const double n = rows.count;
  CAPTURE(rows.count, channels);
  auto x = bench.random(size, -1, 3), skip = bench.random(size);
  auto weight = bench.floats(channels, -1, 4), bias = bench.floats(channels, -1, 1);
  auto running_mean = bench.floats(channels, 1, 1), running_variance = bench.floats(channels, 2, 2);
  Buffer mean(NumberType::fp32, channels), variance = mean, for_weight = mean, for_bias = mean;
  bench.backend->run(Statistics{rows, x.data(), mean.floats(), variance.floats(),
                                running_mean.floats(), running_variance.floats(), 0.25F});
  const auto mu = channel_sums(rows, [&](int i) { return x[i] / n; });
  const auto var =
      channel_sums(rows, [&](int i) { return std::pow(x[i] - mu[i % channels], 2) / n; });
  mean.check(mu);
  variance.check(var);
  running_mean.check(each_of(channels, [&](int c) { return 0.75 + mu[c] / 4; }));
  running_variance.check(each_of(channels, [&](int c) { return 1.5 + var[c] * n / (n - 1) / 4; }));

  const Affine affine{weight.floats(), bias.floats(), mean.floats(), variance.floats(), 0.01F};
  Buffer y(bench.type, size), inner = y, for_x = y;
  bench.backend->run(
      Normalise{rows, x.data(), adds ? skip.data() : nullptr, affine, activation, y.data()});
  const auto deviation = [&](int i) { return std::sqrt(var[i % channels] + 0.01); };
  const auto normal =
      each_of(size, [&](int i) { return (x[i] - mu[i % channels]) / deviation(i); });
  const auto outputs = each_of(size, [&](int i) {
    const auto scaled = normal[i] * weight[i % channels] + bias[i % channels];
    return activated(activation, adds ? scaled + skip[i] : scaled);
  });
  y.check(outputs);

  // With an add, the kernels read y and a second gradient. Without one, they compute y again.
  auto gradient = bench.random(size), second = bench.random(size);
  const auto g = each_of(size, [&](int i) {
    return slope_at_output(activation, adds ? y[i] : outputs[i]) *
           (gradient[i] + (adds ? second[i] : 0));
  });
  const auto if_adds = [&](Buffer& buffer) { return adds ? buffer.data() : nullptr; };
  bench.backend->run(GradientSums{rows, x.data(), if_adds(y), gradient.data(), if_adds(second),
                                  affine, activation, if_adds(inner), for_weight.floats(),
                                  for_bias.floats()});
  if (adds) inner.check(g);
  const auto sums = channel_sums(rows, [&](int i) { return g[i]; });
  const auto products = channel_sums(rows, [&](int i) { return g[i] * normal[i]; });
  for_bias.check(sums);
  for_weight.check(products);
  bench.backend->run(InputGradient{rows, x.data(), adds ? inner.data() : gradient.data(), affine,
                                   adds ? Activation::none : activation, for_weight.floats(),
                                   for_bias.floats(), for_x.data()});
  for_x.check(each_of(size, [&](int i) {
    const int c = i % channels;
    const double own = adds ? inner[i] : g[i];
    return (own - sums[c] / n - normal[i] * products[c] / n) * weight[c] / deviation(i);
  }));
}

}  // namespace

TEST_CASE("the batch-norm kernels agree with plain loops") {
  on_every_backend(8, [](KernelBench& bench, int round) {
    const int channels = bench.channels();
    const int rows = round == 0 ? 2 : bench.between(3, 12'000 / channels);
    check_batch_norm(bench, {rows, channels}, static_cast<Activation>(round / 2), round % 2 == 1);
  });
}

TEST_CASE("batch norm is right where threads take many rows, and a CPU several chunks") {
  on_every_backend(1, [](KernelBench& bench, int /*round*/) {
    if (bench.type == NumberType::bf16) check_batch_norm(bench, {1031, 72}, Activation::relu, true);
  });
}

TEST_CASE("a large mean does not swamp the variance") {
  on_every_backend(1, [](KernelBench& bench, int /*round*/) {
    if (bench.type != NumberType::fp32) return;
    Buffer x(bench.type, 4000);
    for (int i = 0; i < 4000; ++i) x.set(i, 10'000 + i / 4 % 2);
    auto mean = bench.floats(4, 0, 0), variance = mean, running = mean;
    bench.backend->run(Statistics{{1000, 4},
                                  x.data(),
                                  mean.floats(),
                                  variance.floats(),
                                  running.floats(),
                                  running.floats(),
                                  0});
    variance.check(Doubles(4, 0.25));
  });
}

TEST_CASE("the bias kernels agree with plain loops, in place") {
  on_every_backend(4, [](KernelBench& bench, int round) {
    const Rows rows{round == 0 ? 1 : bench.between(2, 70), bench.channels()};
    const int size = rows.count * rows.channels;
    const auto activation = static_cast<Activation>(round);
    auto x = bench.random(size, -8, 8), y = x, gradient = bench.random(size);
    auto bias = bench.floats(rows.channels, -1, 1);
    const Affine affine{.bias = bias.floats()};
    bench.backend->run(Normalise{rows, y.data(), nullptr, affine, activation, y.data()});
    y.check(
        each_of(size, [&](int i) { return activated(activation, x[i] + bias[i % rows.channels]); }),
        2e-7);
    Buffer inner(bench.type, size), for_bias(NumberType::fp32, rows.channels);
    bench.backend->run(GradientSums{rows, nullptr, y.data(), gradient.data(), nullptr, affine,
                                    activation, inner.data(), nullptr, for_bias.floats()});
    const auto g =
        each_of(size, [&](int i) { return slope_at_output(activation, y[i]) * gradient[i]; });
    inner.check(g);
    for_bias.check(channel_sums(rows, [&](int i) { return g[i]; }));
  });
}

TEST_CASE("no activation hides a NaN, and an overflow reaches the gradients") {
  on_every_backend(4, [](KernelBench& bench, int round) {
    const auto activation = static_cast<Activation>(round);
    auto x = bench.random(8, 1, 2), gradient = x, bias = bench.floats(8, 0, 0), for_bias = bias;
    x.set(0, NAN);
    x.set(1, -HUGE_VAL);
    gradient.set(2, INFINITY);
    const Affine affine{.bias = bias.floats()};
    bench.backend->run(Normalise{{1, 8}, x.data(), nullptr, affine, activation, x.data()});
    CHECK(std::isnan(x[0]));
    CHECK(std::isfinite(x[1]) == (activation != Activation::none));
    bench.backend->run(GradientSums{{1, 8},
                                    nullptr,
                                    x.data(),
                                    gradient.data(),
                                    nullptr,
                                    affine,
                                    activation,
                                    gradient.data(),
                                    nullptr,
                                    for_bias.floats()});
    CHECK((std::isinf(gradient[2]) && std::isinf(for_bias[2]) && std::isfinite(for_bias[3])));
  });
}

}  // namespace yoke::trainer::kernels
