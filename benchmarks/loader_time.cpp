// loader_time FOLDER: feeds two epochs of an image folder to no model, as the trainer would feed
// resnet50, and prints the times as JSON.

#include <fmt/ranges.h>

#include "trainer/data/data_loader.hpp"
#include "trainer/models/recipe.hpp"
#include "yoke/telemetry.hpp"
#include "yoke/torch/device.hpp"

namespace {

using namespace yoke;
using namespace yoke::trainer;

double images_per_second(DataLoader& loader, const Dataset& data, std::int64_t epoch) {
  const double start = seconds_now();
  std::deque<Samples> batches;
  auto left = append_micro_batches(
      batches, shuffled(std::ssize(data.train), {static_cast<std::uint64_t>(epoch)}), 32);
  loader.start(std::move(batches), imagenet_recipe.augment, epoch);
  double images = 0;
  for (; left > 0; --left) {
    images += static_cast<double>(loader.prepare(loader.fetch().tensors, {}).images.size(0));
  }
  return images / (seconds_now() - start);
}

int time_loader(World& world, const std::string& folder) {
  const auto device = prepare_device(world);
  const auto preprocessing = imagenet_preprocessing(imagenet_recipe.image_size, true);
  const double start = seconds_now();
  const auto data = open_dataset(world, {folder, 0, 0, preprocessing, {}});
  const double start_up = seconds_now() - start;
  DataLoader loader(world, data, preprocessing, device, 0);
  const std::vector rates{images_per_second(loader, data, 0), images_per_second(loader, data, 1)};
  fmt::print(R"({{"start_up_seconds": [{}], "images_per_second": {}}})"
             "\n",
             start_up, rates);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  return argc != 2 ? 2
                   : run({Device::cpu}, [&](World& world) { return time_loader(world, argv[1]); });
}
