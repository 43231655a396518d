#include "trainer/tasks/network_survey.hpp"

#include <ATen/Context.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/zeros.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "yoke/torch/device.hpp"

namespace yoke::trainer {
namespace {

using kernels::Kernel;

kernels::Tensors whole_pass(const Network& network, const at::Tensor& images,
                            const kernels::KernelSet& kernels, bool training) {
  if (!training) return {network.infer(images, kernels)};
  return network.train(images, {kernels, at::zeros({}, images.device())});
}

/// Makes a pass that keeps nothing for a backward one, with one operation's weights at a time.
void pass_on_loans(const Network& network, const at::Tensor& images,
                   const kernels::KernelSet& kernels, Mode mode) {
  const auto outline = network.outline(mode);
  const PassInputs pass{kernels, at::zeros({}, images.device())};
  auto slots = network.begin_pass(mode, images);
  for (std::int64_t i = 0; const auto& operation : outline.operations) {
    const Parameters::Loan loan(network.parameters, operation.tensors);
    const Autocast frees_its_casts(images.device(), kernels.type);
    network.run(mode, {i++, 1}, slots, pass);
    for (const auto slot : operation.writes) {
      if (slots[slot].isTensor()) slots[slot] = slots[slot].toTensor().detach();
    }
  }
}

/// What happens to the weights can only be tried on the whole network.
kernels::Site whole_network_site(Kernel kernel, const Network& network, const DataLoader& loader,
                                 const at::Tensor& image) {
  const auto prepare = [&](const kernels::Draw& draw) {
    const auto forward = [&, images = loader.noise(draw.samples).images](
                             const kernels::KernelSet& kernels, bool training) {
      return whole_pass(network, images, kernels, training);
    };
    return kernels::Experiment{forward, network.parameters.in_order(), /*joint=*/true};
  };
  const auto shape =
      fmt::format("{} layers and {} parameters on {}", network.count_layers(),
                  network.parameters.count(), fmt::join(image.sizes().slice(1), "x"));
  return {kernel, shape, prepare};
}

void add_place(NetworkSurvey& survey, kernels::Site site, int count) {
  for (auto& place : survey.places) {
    if (place.site.kernel != site.kernel || place.site.shape != site.shape) continue;
    place.count += count;
    return;
  }
  survey.places.push_back({std::move(site), count});
}

}  // namespace

std::vector<NetworkSurvey::Place> NetworkSurvey::of(Kernel kernel) const {
  auto found = places;
  std::erase_if(found, [&](const Place& place) { return place.site.kernel != kernel; });
  return found;
}

NetworkSurvey survey_network(const Network& network, const DataLoader& loader,
                             kernels::KernelSet kernels, bool training, Augmentation augmentation) {
  // cuDNN need not search for its fastest way to convolve one image.
  auto& context = at::globalContext();
  const auto restore = c10::make_scope_exit(
      [&, searches = context.benchmarkCuDNN()] { context.setBenchmarkCuDNN(searches); });
  context.setBenchmarkCuDNN(false);

  NetworkSurvey result;
  add_place(result, loader.site(augmentation), 1);
  const auto image = loader.noise(1).images;
  const bool is_split = network.parameters.has_weights_on_host();
  const auto survey_pass = [&](bool trains, int count) {
    kernels::Survey survey;
    kernels.survey = &survey;
    const at::AutoGradMode grad_mode(trains);
    const Autocast autocast(loader.device(), kernels.type);
    if (is_split) {
      pass_on_loans(network, image, kernels, trains ? Mode::training : Mode::inference);
    } else {
      whole_pass(network, image, kernels, trains);
    }
    for (auto& site : survey.sites) add_place(result, std::move(site), count);
    if (count > 0) result.weights = std::move(survey.weights);
  };
  survey_pass(training, 1);
  if (training) survey_pass(false, 0);

  if (!kernels.backend->is_gpu() || result.weights.empty() || is_split) return result;
  if (kernels.type != at::kFloat) {
    add_place(result, whole_network_site(Kernel::weight_cast, network, loader, image), 1);
  }
  const auto is_filter = [](const at::Tensor& weight) { return weight.dim() == 4; };
  if (training && std::ranges::any_of(result.weights, is_filter)) {
    add_place(result, whole_network_site(Kernel::second_stream, network, loader, image), 1);
  }
  return result;
}

}  // namespace yoke::trainer
