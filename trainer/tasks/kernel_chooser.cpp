#include "trainer/tasks/kernel_chooser.hpp"

#include <ATen/Context.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/ScopeExit.h>
#include <fmt/format.h>

#include "trainer/kernels/device_backend.hpp"
#include "trainer/report/bad_files.hpp"
#include "trainer/tasks/device.hpp"

namespace yoke::trainer {
namespace {

using kernels::Kernel;
using Place = NetworkSurvey::Place;

/// A CPU's kernel takes the same path for every image, so two show as much as a whole batch.
constexpr std::int64_t samples_to_check_on_cpu = 2;
constexpr auto no_room = "no room";

/// Runs `work` on so many samples, or on fewer if they do not fit. Returns false if one does not.
bool with_samples_that_fit(std::int64_t samples, const std::function<void(std::int64_t)>& work) {
  for (; samples > 0; samples /= 2) {
    try {
      work(samples);
      return true;
    } catch (const c10::Error& error) {
      if (!is_out_of_memory(error)) throw;
    }
  }
  return false;
}

/// A launch that the driver or cuDNN refuses is a fault too. A lack of memory is still thrown.
std::string fault_or_error(const kernels::Trial& trial, const kernels::Site& site,
                           std::int64_t samples) {
  try {
    return trial.check(site, samples);
  } catch (const c10::Error& error) {
    if (is_out_of_memory(error)) throw;
    return error.msg();
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

/// Returns the first fault, or `no_room`, or "".
std::string check_places(const kernels::Trial& trial, const std::vector<Place>& places,
                         std::int64_t samples) {
  std::string fault;
  for (const auto& place : places) {
    const auto check = [&](std::int64_t count) {
      fault = fault_or_error(trial, place.site, count);
      if (!fault.empty()) fault = fmt::format("for {} of {}, {}", count, place.site.shape, fault);
    };
    if (!with_samples_that_fit(samples, check)) return no_room;
    if (!fault.empty()) break;
  }
  return fault;
}

bool is_faster(const kernels::Trial& trial, const std::vector<Place>& places,
               std::int64_t samples) {
  double saved = 0;
  for (const auto& place : places) {
    if (place.count == 0) continue;
    with_samples_that_fit(samples, [&](std::int64_t count) {
      const auto seconds = trial.time(place.site, count);
      saved += place.count * (seconds.without - seconds.with);
    });
  }
  return saved > 0;
}

}  // namespace

KernelChooser::KernelChooser(World& world, Console& console, const Network& network,
                             const DataLoader& loader, Request request)
    : world_(world),
      console_(console),
      network_(network),
      loader_(loader),
      request_(std::move(request)),
      timings_(world, console, loader.device()) {
  const auto device = loader.device();
  if (!device.is_cuda()) return;
  kernels_.second_stream =
      c10::impl::VirtualGuardImpl(device.type()).getStreamFromGlobalPool(device);
}

std::string KernelChooser::describe_work() const {
  return fmt::format("{} of {} layers and {} parameters, --kernels {}",
                     request_.training ? "training" : "inference", network_.count_layers(),
                     network_.parameters.count(), name_of(request_.mode));
}

void KernelChooser::choose(Precision precision, std::int64_t samples) {
  const auto target =
      fmt::format("{} {}", c10::DeviceTypeName(loader_.device().type(), true), name_of(precision));
  if (target == choice_.target && samples == samples_) return;
  samples_ = samples;
  choice_ = {name_of(request_.mode), target, {}, 0, network_.count_layers()};
  const auto type = type_of(precision);
  kernels_ = {.type = type,
              .image_type = network_.casts_images_first() ? type : c10::kFloat,
              .second_stream = kernels_.second_stream};
  if (request_.mode == KernelMode::library || !load_backend()) return;

  const auto buffers = network_.parameters.copy_buffers();
  NetworkSurvey survey;
  with_samples_that_fit(1, [&](std::int64_t /*one*/) {
    survey = survey_network(network_, loader_, kernels_, request_.training, request_.augment);
  });
  kernels_.weights = survey.weights;
  for (std::size_t i = 0; i < kernels::kernel_names.size(); ++i) {
    const auto kernel = static_cast<Kernel>(i);
    const auto places = survey.of(kernel);
    // --sync-bn has its own statistics. It promises one result on any number of ranks, and a timing
    // at each rank's batch might give some of them convolutions that round otherwise.
    const bool barred =
        request_.sync_bn && (kernel == Kernel::batch_norm || kernel == Kernel::winograd);
    if (barred || !proves_itself(kernel, places)) continue;
    kernels_.chosen.insert(kernel);
    choice_.fused.emplace_back(kernels::kernel_names.at(i));
    for (const auto& [site, count] : places) choice_.fused_layers += count * site.layers;
  }
  choice_.library_layers -= choice_.fused_layers;
  network_.parameters.restore_buffers(buffers);
}

/// The first rank of each machine compiles, and the others then find the result in the cache.
bool KernelChooser::load_backend() {
  const auto [entry, is_new] = backends_.try_emplace(kernels_.type);
  auto& backend = entry->second;
  for (const bool first : {true, false}) {
    if (!is_new) break;
    std::string failure;
    try {
      if (first == timings_.speaks()) {
        backend = kernels::open_backend(loader_.device(), kernels_.type, timings_.cache());
      }
    } catch (const std::runtime_error& error) {
      failure = error.what();
    }
    failure = first_failure(world_, failure);
    if (failure.empty()) continue;
    backend.reset();
    refuse("the fused kernels cannot be loaded: " + failure);
    break;
  }
  kernels_.backend = backend;
  return backend != nullptr;
}

bool KernelChooser::proves_itself(Kernel kernel, const Places& places) {
  const auto name = kernels::kernel_names.at(static_cast<std::size_t>(kernel));
  std::uint8_t applies = !places.empty() && !wrong_.contains(name) ? 1 : 0;
  world_.host().all_reduce({&applies, 1, DataType::uint8}, Reduction::min, nullptr);
  if (applies == 0) return false;

  auto key = fmt::format("{} in {} for {} samples, training {}, graph {}", name, choice_.target,
                         samples_, request_.training, request_.use_graph);
  for (const auto& [site, count] : places) key += fmt::format("\n{} of {}", count, site.shape);
  const auto faster = known_to_be_faster(name, key);
  if (faster == false) return false;

  const auto device = loader_.device();
  kernels::Trial trial{world_, device, kernels_, kernels_, request_.training, request_.use_graph};
  trial.with.chosen.insert(kernel);
  // cuDNN need not search for its fastest depthwise kernels, if they will serve only as a
  // reference.
  auto& context = at::globalContext();
  const bool searches = context.benchmarkCuDNN();
  const auto restore = c10::make_scope_exit([&] { context.setBenchmarkCuDNN(searches); });
  if (faster && kernel == Kernel::depthwise) context.setBenchmarkCuDNN(false);

  const bool times = !faster && timings_.speaks();
  const auto checked =
      device.is_cpu() && !times ? std::min(samples_, samples_to_check_on_cpu) : samples_;
  if (!passes_everywhere(name, check_places(trial, places, checked))) return false;
  return faster || timings_.settle(key, times && is_faster(trial, places, samples_));
}

std::optional<bool> KernelChooser::known_to_be_faster(std::string_view name,
                                                      const std::string& key) {
  if (request_.mode == KernelMode::fused) return true;
  const auto& stored = request_.stored;
  if (stored.mode == choice_.mode && stored.target == choice_.target) {
    return std::ranges::count(stored.fused, name) > 0;
  }
  return timings_.recall(key);
}

bool KernelChooser::passes_everywhere(std::string_view name, const std::string& fault) {
  const auto faults = world_.gather(fault);
  const auto is_fault = [](const std::string& each) { return !each.empty() && each != no_room; };
  if (const auto first = std::ranges::find_if(faults, is_fault); first != faults.end()) {
    wrong_.insert(name);
    refuse(fmt::format("the fused kernel {} is wrong on rank {}, in {} ({}): {}", name,
                       first - faults.begin(), choice_.target,
                       kernels::describe_hardware(loader_.device()), *first));
  }
  return std::ranges::all_of(faults, &std::string::empty);
}

void KernelChooser::refuse(const std::string& problem) {
  const auto report = problem + ". Please report this to yoke's developers";
  if (request_.mode == KernelMode::fused) {
    world_.together([&] { throw std::runtime_error(report + ", and use --kernels auto"); });
  }
  console_.warn("warning: " + report + ". The run goes on with the library's layers");
}

}  // namespace yoke::trainer
