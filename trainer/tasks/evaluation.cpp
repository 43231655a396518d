#include "trainer/tasks/evaluation.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <numeric>

#include "runtime/torch/step/cuda_graph_runner.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {
namespace {

/// Collective. Each tensor has a batch's labels in its first row, and the answers in its second.
Confusion confusion_of_all(World& world, const std::vector<at::Tensor>& batches) {
  Confusion own;
  if (!batches.empty()) {
    const auto pairs = at::cat(batches, 1).cpu();
    const auto rows = pairs.accessor<std::int64_t, 2>();
    for (std::int64_t i = 0; i < pairs.size(1); ++i) ++own[{rows[0][i], rows[1][i]}];
  }
  Confusion all;
  for (const auto& text : world.gather(nlohmann::json(own).dump())) {
    for (const auto& [pair, count] : nlohmann::json::parse(text).get<Confusion>()) {
      all[pair] += count;
    }
  }
  return all;
}

}  // namespace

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

Evaluation::Result Evaluation::score(const Samples& samples, std::int64_t classes,
                                     const std::function<bool()>& interrupted) const {
  const auto on_device = at::TensorOptions(at::kDouble).device(loader.device());
  const auto own_top5 = at::zeros({}, on_device);
  const auto own_loss = at::zeros({}, on_device);
  std::vector<at::Tensor> answers;
  const auto add = [&](const Samples& /*batch*/, const at::Tensor& labels,
                       const at::Tensor& logits) {
    // The largest of logits that hold a NaN is arbitrary, so it must not count as an answer.
    const auto finite = logits.isfinite().all(1);
    answers.push_back(at::stack({labels, logits.argmax(1).masked_fill_(~finite, -1)}));
    const auto likeliest = std::get<1>(logits.topk(std::min<std::int64_t>(5, classes), 1));
    own_top5.add_(((likeliest == labels.unsqueeze(1)).any(1) & finite).sum());
    own_loss.add_(at::cross_entropy_loss(logits, labels, {}, at::Reduction::Sum));
    return !interrupted();
  };
  std::array<double, 3> sums{};
  std::string failure;
  // A stage that throws must end the job, since its neighbours would wait for it.
  const bool piped_whole = through_pipeline && through_pipeline(samples, add, interrupted);
  try {
    const bool whole = through_pipeline ? piped_whole : for_each(samples, add);
    sums = {own_top5.item<double>(), own_loss.item<double>(), whole ? 0.0 : 1.0};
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
  const auto [top5, loss_sum, interruptions] = sums;
  const auto scores = score_classes(confusion_of_all(world, answers), classes, std::llround(top5));
  const auto correct = std::reduce(scores.correct.begin(), scores.correct.end());
  const auto total = std::reduce(scores.total.begin(), scores.total.end());
  const double loss = loss_sum / std::max(static_cast<double>(total), 1.0);
  // JSON has no infinity.
  return {.score = {correct, total, std::isfinite(loss) ? loss : 1e30},
          .classes = total > 0 ? scores : ClassScores{},
          .interrupted = interruptions > 0,
          .overflowed = !std::isfinite(loss)};
}

std::string describe_overflow(Precision precision) {
  return fmt::format("the model's outputs are NaN or infinite for some images{}",
                     precision == Precision::fp16 ? "; try --precision bf16 or fp32" : "");
}

}  // namespace yoke::trainer
