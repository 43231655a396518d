#include "trainer/tasks/evaluation.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "runtime/torch/step/cuda_graph_runner.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {

bool Evaluation::for_each(const Samples& samples, const Consumer& use) const {
  const auto [first, count] = share(std::ssize(samples), world.rank(), world.size());
  std::deque<Samples> batches;
  auto left = append_micro_batches(batches, std::span(samples).subspan(first, count), batch_size);
  loader.start(std::move(batches), {}, 0);
  const at::NoGradGuard no_grad;
  for (; left > 0; --left) {
    const auto raw = loader.fetch();
    world.progress();
    if (raw.samples.empty()) continue;
    const auto batch = loader.prepare(step::to_device(raw.tensors, loader.device()), kernels);
    const Autocast autocast(loader.device(), type_of(precision));
    const auto logits = network.infer(batch.images, kernels).to(at::kFloat);
    if (!use(raw.samples, batch.labels, logits)) return false;
  }
  return true;
}

double Evaluation::time_a_batch() const {
  const at::NoGradGuard no_grad;
  const Autocast autocast(loader.device(), type_of(precision));
  double best = INFINITY;
  try {
    const auto images = loader.noise(batch_size).images;
    for (int pass = 0; pass < 4; ++pass) {
      const double start = seconds_now();
      std::ignore = network.infer(images, kernels);
      synchronize(loader.device());
      best = std::min(best, seconds_now() - start);
      world.progress();
    }
  } catch (const c10::OutOfMemoryError&) {
    best = INFINITY;
  }
  world.host().all_reduce({&best, 1, DataType::float64}, Reduction::max, nullptr);
  return best;
}

Evaluation::Result Evaluation::score(const Samples& samples,
                                     const std::function<bool()>& interrupted) const {
  const auto on_device = at::TensorOptions(at::kDouble).device(loader.device());
  const auto own_correct = at::zeros({}, on_device);
  const auto own_loss = at::zeros({}, on_device);
  double own_total = 0;
  const auto add = [&](const Samples& batch, const at::Tensor& labels, const at::Tensor& logits) {
    // The largest of logits that hold a NaN is arbitrary, so it must not count as an answer.
    own_correct.add_(((logits.argmax(1) == labels) & logits.isfinite().all(1)).sum());
    own_loss.add_(at::cross_entropy_loss(logits, labels, {}, at::Reduction::Sum));
    own_total += static_cast<double>(batch.size());
    return !interrupted();
  };
  std::array<double, 4> sums{};
  std::string failure;
  try {
    const bool whole = for_each(samples, add);
    sums = {own_correct.item<double>(), own_loss.item<double>(), own_total, whole ? 0.0 : 1.0};
  } catch (const c10::Error& error) {
    failure = error.what_without_backtrace();
  } catch (const std::runtime_error& error) {
    failure = error.what();
  }
  const auto failures = world.gather(failure);
  if (const auto first = std::ranges::find_if_not(failures, &std::string::empty);
      first != failures.end()) {
    return {.failure =
                fmt::format("rank {} failed in validation: {}", first - failures.begin(), *first)};
  }
  world.host().all_reduce({sums.data(), sums.size(), DataType::float64}, Reduction::sum, nullptr);
  const auto [correct, loss_sum, total, interruptions] = sums;
  const double loss = loss_sum / std::max(total, 1.0);
  // JSON has no infinity.
  return {.score = {static_cast<std::int64_t>(correct), static_cast<std::int64_t>(total),
                    std::isfinite(loss) ? loss : 1e30},
          .interrupted = interruptions > 0,
          .overflowed = !std::isfinite(loss)};
}

std::string describe_overflow(Precision precision) {
  return fmt::format("the model's outputs are NaN or infinite for some images{}",
                     precision == Precision::fp16 ? "; try --precision bf16 or fp32" : "");
}

}  // namespace yoke::trainer
