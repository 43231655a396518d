#include "trainer/engine/evaluation.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/Reduction.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/zeros.h>

#include <array>

#include "trainer/engine/precision.hpp"
#include "yoke/torch/device.hpp"

namespace yoke::trainer {

bool Evaluation::for_each(const Samples& samples,
                          const std::function<bool(const Batch&, const at::Tensor&)>& use) const {
  const auto [first, count] = share(std::ssize(samples), world.rank(), world.size());
  std::deque<Samples> batches;
  auto left = append_pieces(batches, std::span(samples).subspan(first, count), batch);
  feeder.start(std::move(batches), {}, 0);
  const at::NoGradGuard no_grad;
  for (; left > 0; --left, world.progress()) {
    const auto next = feeder.next();
    if (next.samples.empty()) continue;
    const Autocast autocast(next.images.device(), type_of(precision));
    if (!use(next, network.forward(next.images, {}).front().to(at::kFloat))) return false;
  }
  return true;
}

std::optional<Score> Evaluation::score(const Samples& samples, const std::function<bool()>& interrupted) const {
  const auto sums = at::zeros({2}, network.statistics().options().dtype(at::kDouble));
  double total = 0;
  const bool whole = for_each(samples, [&](const Batch& next, const at::Tensor& logits) {
    sums[0].add_((logits.argmax(1) == next.labels).sum());
    sums[1].add_(at::cross_entropy_loss(logits, next.labels, {}, at::Reduction::Sum));
    total += static_cast<double>(next.samples.size());
    return !interrupted();
  });
  std::array all{sums[0].item<double>(), sums[1].item<double>(), total, whole ? 0.0 : 1.0};
  world.host().all_reduce({all.data(), all.size(), DataType::float64}, Reduction::sum, nullptr);
  if (all[3] > 0) return std::nullopt;
  // JSON has no infinity, and a diverged run is stopped for its training loss.
  const double loss = all[1] / std::max(all[2], 1.0);
  return Score{static_cast<std::int64_t>(all[0]), static_cast<std::int64_t>(all[2]), std::isfinite(loss) ? loss : 1e30};
}

}  // namespace yoke::trainer
