#include "trainer/kernels/trial.hpp"

#include <ATen/TensorOperators.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_like.h>
#include <fmt/format.h>
#include <torch/csrc/autograd/autograd.h>

#include <cmath>
#include <ctime>

#include "runtime/torch/step/numerics.hpp"
#include "yoke/torch/device.hpp"
#include "yoke/torch/timeline.hpp"

namespace yoke::trainer::kernels {
namespace {

/// An experiment with the kernels and the autocast under which it runs.
struct Side {
  c10::Device device;
  Experiment experiment;
  KernelSet kernels;

  [[nodiscard]] Tensors forward(bool training) const {
    const at::AutoGradMode grad_mode(training);
    const Autocast autocast(device, kernels.type);
    return experiment.forward(kernels, training);
  }

  /// It takes as many of the outputs as there are gradients.
  [[nodiscard]] Tensors backward(Tensors outputs, const Tensors& gradients) const {
    if (gradients.empty()) return {};
    outputs.resize(gradients.size());
    return torch::autograd::grad(outputs, experiment.leaves, gradients, /*retain_graph=*/false,
                                 /*create_graph=*/false, /*allow_unused=*/true);
  }
};

Experiment prepare_experiment(const Site& site, const Draw& draw) {
  step::seed_generator(draw.device, 0);
  auto experiment = site.prepare(draw);
  for (const auto& leaf : experiment.leaves) leaf.requires_grad_();
  return experiment;
}

/// No number may be off by more than this part of the largest. It allows a few roundings, or in
/// fp32 a long sum.
double tolerance_for(c10::ScalarType type) { return type == at::kBFloat16 ? 0x1p-6 : 0x1p-9; }

std::string difference(const char* what, const Tensors& ours, const Tensors& theirs,
                       double tolerance) {
  const at::NoGradGuard no_grad;
  for (std::size_t i = 0; i < theirs.size(); ++i) {
    if (!ours[i].defined() && !theirs[i].defined()) continue;
    if (!ours[i].defined() || !theirs[i].defined() || ours[i].sizes() != theirs[i].sizes()) {
      return fmt::format("{} {} has another shape", what, i);
    }
    const auto largest = theirs[i].abs().max().item<double>();
    if (!std::isfinite(largest)) continue;  // The library has overflowed, so it is no reference.
    const auto error = (ours[i] - theirs[i]).abs_().max().item<double>();
    if (!(error <= tolerance * largest)) {
      return fmt::format("{} {} is off by {:.2g}, where the largest value is {:.2g}", what, i,
                         error, largest);
    }
  }
  return {};
}

/// Returns a random gradient for each output that has one. It is zero where rounding may have put
/// the two sides on different slopes of an activation, at 0 or at 6.
Tensors gradients_for(const Tensors& ours, const Tensors& theirs) {
  const at::NoGradGuard no_grad;
  Tensors gradients;
  for (std::size_t i = 0; i < ours.size() && ours[i].requires_grad(); ++i) {
    const auto at_kink = ((ours[i] > 0) != (theirs[i] > 0)) | (ours[i] == 6) | (theirs[i] == 6);
    gradients.push_back(at::empty_like(ours[i]).uniform_(-1, 1).masked_fill_(at_kink, 0));
  }
  return gradients;
}

at::Tensor as_one_vector(const Tensors& tensors) {
  Tensors parts;
  for (const auto& tensor : tensors) {
    if (tensor.defined()) parts.push_back(tensor.flatten());
  }
  return at::cat(parts);
}

/// Returns the logits, and in training all gradients after them. One side's passes end before the
/// other's begin, so the check needs no more memory than a training step.
Tensors results_of_network(const Side& side, bool training) {
  step::seed_generator(side.device, 1);
  auto results = side.forward(training);
  if (!training) return results;
  // They are as small as those of a mean loss, which fp16 can hold.
  const double most = 1 / static_cast<double>(results[0].size(0));
  Tensors gradients;
  for (const auto& logits : results) {
    const auto drawn =
        at::empty_like(logits, at::kFloat, {}, {}, {}, c10::MemoryFormat::Contiguous);
    gradients.push_back(drawn.uniform_(-most, most).to(logits.scalar_type()));
  }
  results.push_back(as_one_vector(side.backward(results, gradients)));
  return results;
}

std::string compare_sides(const Side& ours, const Side& theirs, bool training) {
  const double tolerance = tolerance_for(ours.kernels.type);
  if (ours.experiment.joint) {
    const auto our_results = results_of_network(ours, training);
    return difference("result", our_results, results_of_network(theirs, training), tolerance);
  }
  const auto outputs_of = [&](const Side& side) {
    step::seed_generator(side.device, 1);
    return side.forward(training);
  };
  auto our_outputs = outputs_of(ours);
  auto their_outputs = outputs_of(theirs);
  auto fault = difference("output", our_outputs, their_outputs, tolerance);
  const auto gradients = gradients_for(our_outputs, their_outputs);
  if (!fault.empty() || gradients.empty()) return fault;
  const auto our_gradients = ours.backward(std::move(our_outputs), gradients);
  const auto their_gradients = theirs.backward(std::move(their_outputs), gradients);
  return difference("gradient", our_gradients, their_gradients, tolerance);
}

double thread_seconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + 1e-9 * static_cast<double>(time.tv_nsec);
}

/// On a CPU it leaves out the time in which other processes had the core.
double seconds_for(const std::function<void()>& work, c10::Device device) {
  const double start = seconds_now();
  const double own_start = thread_seconds();
  work();
  synchronize(device);
  const double own = thread_seconds() - own_start;
  const double wall = seconds_now() - start;
  return device.is_cpu() && own > 0 ? std::min(own, wall) : wall;
}

/// Throws CaptureError.
double shortest_time(const Trial& trial, const Side& side, bool replayed) {
  constexpr int least_runs = 2, most_runs = 20;
  constexpr double enough_seconds = 0.01;
  Tensors gradients;
  std::function<void()> work = [&] {
    auto outputs = side.forward(trial.training);
    // Any numbers will do as a gradient.
    if (gradients.empty() && outputs[0].requires_grad()) gradients = {outputs[0].detach()};
    std::ignore = side.backward(std::move(outputs), gradients);
  };
  Timeline timeline(trial.device);
  std::optional<StepGraph> graph;
  if (replayed) {
    work();
    graph.emplace(timeline, work);
    work = [&] { graph->replay(trial.world.device()); };
  }
  double best = INFINITY;
  const double end = seconds_now() + enough_seconds;
  for (int run = 0; run < least_runs || (run < most_runs && seconds_now() < end); ++run) {
    best = std::min(best, seconds_for(work, trial.device));
    trial.world.progress();
  }
  return best;
}

}  // namespace

std::string Trial::check(const Site& site, std::int64_t samples) const {
  Draw draw{device, std::max(samples, site.least_samples), with.type, with.type};
  const Side ours{device, prepare_experiment(site, draw), with};
  const auto against = [&](const Side& theirs) {
    auto fault = training ? compare_sides(ours, theirs, true) : "";
    world.progress();
    return fault.empty() ? compare_sides(ours, theirs, false) : fault;
  };
  auto fault = against({device, ours.experiment, without});
  if (fault.empty() || with.type == at::kFloat) return fault;
  // Some of the library's kernels add up in half precision, so fp32 has the last word.
  draw.type = at::kFloat;
  return against({device, prepare_experiment(site, draw), {}});
}

Trial::Seconds Trial::time(const Site& site, std::int64_t samples) const {
  const auto experiment = prepare_experiment(
      site, {device, std::max(samples, site.least_samples), with.type, with.type});
  const auto both = [&](bool replayed) -> Seconds {
    return {shortest_time(*this, {device, experiment, with}, replayed),
            shortest_time(*this, {device, experiment, without}, replayed)};
  };
  try {
    return both(use_graph);
  } catch (const CaptureError&) {
    return both(false);
  }
}

}  // namespace yoke::trainer::kernels
