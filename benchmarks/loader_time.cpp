// loader_time DATA [--start-up]: feeds two epochs of image files to no model, as the trainer would
// feed resnet50, and prints rank 0's times as JSON. With --start-up, it only opens the data.

#include <fmt/ranges.h>
#include <sys/resource.h>

#include "trainer/data/data_loader.hpp"
#include "trainer/kernels/device_backend.hpp"
#include "trainer/models/recipe.hpp"
#include "yoke/telemetry.hpp"
#include "yoke/torch/device.hpp"

namespace {

using namespace yoke;
using namespace yoke::trainer;

double images_per_second(DataLoader& loader, const Dataset& data, std::int64_t epoch) {
  auto cache = Cache::of_user("kernels");
  const kernels::KernelSet fused{{kernels::Kernel::images},
                                 kernels::open_backend(loader.device(), at::kFloat, cache)};
  const double start = seconds_now();
  std::deque<Samples> batches;
  auto left = append_micro_batches(
      batches, shuffled(std::ssize(data.train), {static_cast<std::uint64_t>(epoch)}), 32);
  loader.start(std::move(batches), imagenet_recipe.augment, epoch);
  double images = 0;
  for (; left > 0; --left) {
    images += static_cast<double>(loader.prepare(loader.fetch().tensors, fused).images.size(0));
  }
  return images / (seconds_now() - start);
}

double peak_megabytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e6;
}

int time_loader(World& world, const std::string& folder, bool only_start_up) {
  const auto device = prepare_device(world);
  const auto preprocessing = imagenet_preprocessing(imagenet_recipe.image_size, true);
  const double megabytes_before = peak_megabytes();
  const double start = seconds_now();
  const auto data = open_dataset(world, {folder, 0, 0, preprocessing, {}});
  const double start_up = seconds_now() - start;
  const double megabytes = peak_megabytes() - megabytes_before;
  DataLoader loader(world, data, preprocessing, device, 0);
  std::vector<double> rates;
  for (int epoch = 0; epoch < 2 && !only_start_up; ++epoch) {
    rates.push_back(images_per_second(loader, data, epoch));
  }
  if (world.rank() != 0) return 0;
  fmt::print(R"({{"start_up_seconds": [{}], "start_up_megabytes": [{}], "images_per_second": {}}})"
             "\n",
             start_up, megabytes, rates);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 2) return 2;
  return run({Device::cpu}, [&](World& world) { return time_loader(world, argv[1], argc > 2); });
}
