#include "trainer/data/dataset.hpp"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "trainer/data/arrays.hpp"
#include "trainer/data/listing.hpp"
#include "trainer/text.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

constexpr auto default_data = "/usr/share/datasets/fashion-mnist";
constexpr std::string_view synthetic_prefix = "synthetic:";

std::vector<std::int64_t> numbers(std::int64_t first, std::int64_t end) {
  std::vector<std::int64_t> all(end - first);
  std::iota(all.begin(), all.end(), first);
  return all;
}

/// Holds out the same share of each class. Short of all, each class keeps a sample to train on.
void hold_out(Dataset& data, double fraction, std::int64_t seed) {
  std::map<std::int32_t, std::vector<std::int64_t>> by_class;
  for (const auto sample : std::exchange(data.train, {})) by_class[data.labels[data.stored(sample)]].push_back(sample);
  for (const auto& [label, samples] : by_class) {
    const auto count = std::ssize(samples);
    auto held =
        std::clamp<std::int64_t>(std::llround(fraction * static_cast<double>(count)), fraction > 0 ? 1 : 0, count);
    if (fraction < 1) held = std::min(held, count - 1);
    for (const auto i :
         shuffled(count, Random({static_cast<std::uint64_t>(seed), static_cast<std::uint64_t>(label)}))) {
      (held-- > 0 ? data.eval : data.train).push_back(samples[i]);
    }
  }
  std::sort(data.train.begin(), data.train.end());
  std::sort(data.eval.begin(), data.eval.end());
}

/// `content` is the pixels, or the files' names.
void finish(World& world, Dataset& data, const DataRequest& request, std::int64_t train, std::int64_t all,
            std::string_view content) {
  data.train = numbers(0, train);
  data.eval = numbers(train, all);
  if (data.eval.empty()) hold_out(data, request.val_fraction, request.seed);
  uLong sum = 0;
  const auto add = [&](const auto& items) {
    sum = crc32_z(sum, reinterpret_cast<const Bytef*>(items.data()), items.size() * sizeof items[0]);
  };
  if (world.rank() == 0) {
    add(content);
    add(data.labels);
    add(data.train);
  }
  data.fingerprint = world.broadcast(fmt::format("{:08x}", sum));
}

/// Archives unpack into a folder of their own, and torchvision keeps its downloads in raw/.
std::optional<Arrays> find_arrays(const std::string& path) {
  if (path.starts_with(synthetic_prefix)) return synthetic(path.substr(synthetic_prefix.size()));
  std::error_code error;
  if (!fs::exists(path, error)) {
    throw std::invalid_argument(
        path == default_data ? fmt::format("the default data, Fashion-MNIST, is not in {}. Get it with 'sudo apt-get "
                                           "install dataset-fashion-mnist', give your "
                                           "own with --data PATH, or use none: trainer --data synthetic:1x28x28:10",
                                           path)
                             : fmt::format("--data {}: {}", path, error ? error.message() : "no such file or folder"));
  }
  const bool is_file = !fs::is_directory(path);
  const auto folder = is_file ? fs::absolute(path).parent_path() : fs::absolute(path);
  for (const char* below : {"", "raw", "cifar-10-batches-bin", "cifar-100-binary"}) {
    if (!fs::is_directory(folder / below, error)) continue;
    if (auto arrays = find_idx(folder / below)) return arrays;
    if (auto arrays = find_cifar(folder / below)) return arrays;
  }
  if (is_file) {
    throw std::invalid_argument(
        fmt::format("--data {} is not an IDX file or a CIFAR batch; if it is an archive, unpack it", path));
  }
  return std::nullopt;
}

void load_arrays(World& world, const Arrays& arrays, const DataRequest& request, Dataset& data) {
  const auto label_bytes = arrays.stored * static_cast<std::int64_t>(sizeof(std::int32_t));
  const auto pixel_bytes = arrays.stored * arrays.shape.size();
  const auto memory = world.share(label_bytes + pixel_bytes);
  auto* labels = reinterpret_cast<std::int32_t*>(memory.data.get());
  data.pixels = {memory.data, memory.data.get() + label_bytes};
  world.together([&] {
    if (memory.first) arrays.read(data.pixels.get(), labels, [&] { world.progress(); });
  });
  data.kind = arrays.kind;
  data.shape = arrays.shape;
  data.labels.assign(labels, labels + arrays.stored);
  const std::size_t classes = *std::max_element(data.labels.begin(), data.labels.end()) + 1;
  if (arrays.classes.size() >= classes) {
    std::transform(arrays.classes.begin(), arrays.classes.end(), std::back_inserter(data.classes), as_text);
  }
  while (data.classes.size() < classes) data.classes.push_back(std::to_string(data.classes.size()));
  finish(world, data, request, arrays.train, arrays.train + arrays.test,
         {reinterpret_cast<const char*>(data.pixels.get()), static_cast<std::size_t>(pixel_bytes)});
}

Dataset load_files(World& world, const DataRequest& request, const fs::path& root,
                   const std::function<Listing()>& list) {
  std::string packed;
  world.together([&] {
    if (world.rank() == 0) packed = pack(list());
    if (request.for_files.shape.channels % 2 == 0) {
      throw std::invalid_argument("image files have 1 or 3 channels, and this model takes neither");
    }
  });
  auto listing = unpack(world.broadcast(std::move(packed)));
  Dataset data{request.path,
               "image files",
               {},
               request.for_files.shape,
               std::move(listing.classes),
               {},
               {},
               std::move(listing.labels)};
  finish(world, data, request, listing.train, std::ssize(data.labels), listing.paths);
  data.files =
      std::make_shared<ImageFiles>(world, root, std::move(listing.paths), data.shape, request.for_files.crop_ratio,
                                   request.cache_bytes.value_or(available_memory() / 2));
  return data;
}

}  // namespace

Preprocessing imagenet_preprocessing(std::int64_t side, bool resized_crop) {
  // Validation crops 224 pixels from 256, to match the scale of random resized crops.
  return {{3, side, side}, resized_crop ? 0.875 : 1, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
}

Dataset open_dataset(World& world, const DataRequest& request) {
  Dataset data{request.path.empty() ? default_data : request.path};
  std::optional<Arrays> arrays;
  world.together([&] {
    arrays = find_arrays(data.path);
    if (arrays && arrays->stored * (arrays->shape.size() + 8) > available_memory()) {
      throw std::invalid_argument(fmt::format(
          "{} needs {} MiB, and {} are free. Ask for more memory, or keep the images in a folder, which streams",
          data.path, arrays->stored * arrays->shape.size() >> 20, available_memory() >> 20));
    }
  });
  const auto seen = arrays ? fmt::format("{} {} {}", arrays->train, arrays->test, arrays->shape.size()) : "";
  const auto seen_first = world.broadcast(seen);
  world.together([&] {
    if (seen != seen_first) {
      throw std::invalid_argument(fmt::format("{} holds other data here than on rank 0's node", data.path));
    }
  });
  if (arrays) {
    load_arrays(world, *arrays, request, data);
    return data;
  }
  return load_files(world, request, request.path, [&] {
    auto listing = list_classes(data.path, [&] { world.progress(); });
    if (listing.classes.empty()) {
      throw std::invalid_argument(fmt::format(
          "{} holds no IDX files, no CIFAR batches, and no folders of images, one for each class", data.path));
    }
    return listing;
  });
}

Dataset open_images(World& world, const DataRequest& request) {
  return load_files(world, request, "", [&] { return list_images(request.path, [&] { world.progress(); }); });
}

Preprocessing measure_preprocessing(const Dataset& data, bool colour) {
  constexpr std::int64_t enough_bytes = 4 << 20;
  const auto channels = static_cast<std::size_t>(data.shape.channels);
  const auto every = std::ssize(data.train) * data.shape.size() / enough_bytes + 1;
  std::vector<std::int64_t> sums(channels);
  std::vector<std::int64_t> squares(channels);
  std::int64_t count = 0;
  for (std::int64_t i = 0; i < std::ssize(data.train); i += every) {
    const auto* pixel = data.pixels.get() + data.stored(data.train[i]) * data.shape.size();
    for (std::int64_t n = 0; n < data.shape.height * data.shape.width; ++n, ++count) {
      for (std::size_t c = 0; c < channels; ++c, ++pixel) {
        sums[c] += *pixel;
        squares[c] += std::int64_t{*pixel} * *pixel;
      }
    }
  }
  Preprocessing result{data.shape};
  if (colour && channels == 1) result.shape.channels = 3;
  for (std::int64_t c = 0; c < result.shape.channels; ++c) {
    const double mean = static_cast<double>(sums[c % channels]) / static_cast<double>(count);
    const double variance = static_cast<double>(squares[c % channels]) / static_cast<double>(count) - mean * mean;
    result.mean.push_back(mean / 255);
    result.std.push_back(std::sqrt(std::max(variance, 1.0)) / 255);
  }
  return result;
}

}  // namespace yoke::trainer
