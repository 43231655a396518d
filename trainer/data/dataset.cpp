#include "trainer/data/dataset.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.hpp"
#include "trainer/data/array_search.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/unlabelled.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

constexpr auto default_data = "/usr/share/datasets/fashion-mnist";

/// Returns the pixels, or the names of the image files.
std::string_view content_of(const Dataset& data) {
  if (data.files) return data.files->files().paths();
  return {reinterpret_cast<const char*>(data.pixels.get()),
          static_cast<std::size_t>(std::ssize(data.labels) * data.shape.size())};
}

/// Collective. Splits the samples into training and validation sets, and computes the fingerprint.
void split_and_fingerprint(World& world, Dataset& data, const DataRequest& request,
                           std::int64_t train, std::int64_t all) {
  auto split = split_samples(data.labels, train, all, {request.val_fraction, request.seed});
  data.train = std::move(split.train);
  data.eval = std::move(split.eval);
  data.held_out = split.held_out;
  data.fingerprint = world.broadcast(
      world.rank() == 0 ? fingerprint_of(content_of(data), data.labels, data.train) : "");
}

/// Collective. Rank 0 identifies the source for all.
Source agree_on_source(World& world, const std::function<Source()>& identify) {
  std::string words;
  Source source;
  world.together([&] {
    if (world.rank() != 0) return;
    source = identify();
    for (const auto& archive : source.archives) words += '\0' + archive;
  });
  source.path = world.broadcast(source.path);
  world.host().broadcast(&source.kind, sizeof source.kind, 0, nullptr);
  words = world.broadcast(std::move(words));
  if (!words.empty()) source.archives = split(std::string_view(words).substr(1), '\0');
  return source;
}

void check_default_data(const std::string& path) {
  if (path != default_data || type_of_file(path) != fs::file_type::not_found) return;
  throw std::invalid_argument(
      fmt::format("the default data, Fashion-MNIST, is not in {}. Get it with 'sudo apt-get "
                  "install dataset-fashion-mnist', give your own with --data PATH, or use "
                  "none: trainer --data synthetic:1x28x28:10",
                  path));
}

FoundArrays arrays_at(World& world, const std::string& path) {
  const bool is_there = is_synthetic(path) || type_of_file(path) != fs::file_type::not_found;
  if (!is_there) throw std::invalid_argument(fmt::format("{}: no such file or folder", path));
  // Rank 0 has looked for other readings.
  auto found = find_arrays(path, /*take_first=*/true, [&] { world.progress(); });
  if (found) return *std::move(found);
  throw std::invalid_argument(fmt::format("{} holds other data here than on rank 0's node", path));
}

void check_memory_for(const Arrays& arrays, const std::string& path) {
  // Each sample has its label in the shared memory, and in the rank's own.
  const auto needed = arrays.stored * (arrays.shape.size() + 8);
  const auto available = available_memory();
  if (needed <= available) return;
  throw std::invalid_argument(fmt::format(
      "{} needs {} MiB, and {} are free. Ask for more memory, or keep the images in a folder, "
      "which streams",
      path, ((needed - 1) >> 20) + 1, available >> 20));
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
    std::transform(arrays.classes.begin(), arrays.classes.end(), std::back_inserter(data.classes),
                   as_text);
  }
  while (data.classes.size() < classes) data.classes.push_back(std::to_string(data.classes.size()));
  split_and_fingerprint(world, data, request, arrays.train, arrays.train + arrays.test);
}

Dataset open_arrays(World& world, const DataRequest& request, const std::string& path) {
  Dataset data{path};
  Arrays arrays;
  world.together([&] {
    auto found = arrays_at(world, path);
    arrays = std::move(found.arrays);
    data.warnings = std::move(found.warnings);
    if (!request.validation.empty()) {
      arrays =
          with_validation(arrays, arrays_at(world, request.validation).arrays, request.validation);
      data.validation_folder = as_text(request.validation);
    }
    check_memory_for(arrays, path);
  });
  const auto seen = fmt::format("{} {} {}", arrays.train, arrays.test, arrays.shape.size());
  const auto seen_first = world.broadcast(seen);
  world.together([&] {
    if (seen == seen_first) return;
    throw std::invalid_argument(
        fmt::format("{} holds other data here than on rank 0's node", path));
  });
  load_arrays(world, arrays, request, data);
  if (request.stage.is_used()) {
    data.warnings.push_back(fmt::format(
        "nothing is staged, as each node reads {} data once, into its memory", data.kind));
  }
  return data;
}

Dataset open_files(World& world, const DataRequest& request, const std::vector<Source>& sources,
                   const std::function<Listing()>& list) {
  std::vector<std::string> archives;
  for (const auto& source : sources) {
    archives.insert(archives.end(), source.archives.begin(), source.archives.end());
  }
  world.together([&] {
    if (request.for_files.shape.channels % 2 == 0) {
      throw std::invalid_argument("image files have 1 or 3 channels, and this model takes neither");
    }
  });
  request.stage.copy_archives(world, archives);
  std::string packed;
  world.together([&] {
    if (world.rank() == 0) packed = pack(list());
  });
  auto listing = unpack(world.broadcast(std::move(packed)));
  auto files = std::make_unique<SampleFiles>(listing, request.stage);
  files->stage_files(world);
  Dataset data{.path = request.path,
               .kind = std::move(listing.kind),
               .shape = request.for_files.shape,
               .classes = std::move(listing.classes),
               .labels = std::move(listing.labels),
               .train_folder = std::move(listing.train_folder),
               .validation_folder = std::move(listing.validation_folder),
               .warnings = std::move(listing.warnings),
               .suspects = std::move(listing.suspects),
               .removed = std::move(listing.removed),
               .damaged = std::move(listing.damaged),
               .lost = listing.lost,
               .numbered = listing.numbered};
  data.files = std::make_shared<ImageFiles>(world, std::move(files), data.shape,
                                            request.for_files.crop_ratio,
                                            request.cache_bytes.value_or(available_memory() / 2));
  split_and_fingerprint(world, data, request, listing.train, std::ssize(data.labels));
  return data;
}

}  // namespace

Preprocessing imagenet_preprocessing(std::int64_t side, bool resized_crop) {
  // Validation crops 224 pixels from 256, to match the scale of random resized crops.
  return {{3, side, side}, resized_crop ? 0.875 : 1, {0.485, 0.456, 0.406}, {0.229, 0.224, 0.225}};
}

Dataset open_dataset(World& world, const DataRequest& request) {
  const auto progress = [&] { world.progress(); };
  const auto identify = [&](const char* flag, const std::string& path, bool prefers_arrays) {
    return agree_on_source(world, [&] {
      check_default_data(path);
      return identify_source({flag, path, prefers_arrays, progress});
    });
  };
  const auto path = request.path.empty() ? default_data : request.path;
  // A run's own data was chosen at its first start.
  std::vector sources{identify(request.flag, path, request.history && !request.history->of_files)};
  if (!request.validation.empty()) {
    sources.push_back(identify("--val-data", request.validation, false));
  }
  const auto is_arrays = [](const Source& source) { return source.kind == Source::Kind::arrays; };
  if (std::ranges::all_of(sources, is_arrays)) return open_arrays(world, request, path);

  return open_files(world, request, sources, [&] {
    if (std::ranges::any_of(sources, is_arrays)) {
      throw std::invalid_argument(
          "of --data and --val-data, one is image files and the other is IDX, CIFAR or synthetic. "
          "Give both in one of those two forms, or score the second later with --evaluate");
    }
    FileSources files{sources[0], std::nullopt, request.stage};
    if (sources.size() > 1) files.validation = sources[1];
    return list_as_before(files, request.history.value_or(DataHistory{}),
                          {request.val_fraction, request.seed}, progress);
  });
}

Dataset open_images(World& world, const DataRequest& request) {
  const auto progress = [&] { world.progress(); };
  const auto source =
      agree_on_source(world, [&] { return identify_images(request.path, progress); });
  auto all = request;
  all.val_fraction = 1;
  auto data = source.kind == Source::Kind::arrays
                  ? open_arrays(world, all, request.path)
                  : open_files(world, all, {source},
                               [&] { return list_images(source, request.stage, progress); });
  data.classes.clear();
  return data;
}

std::string fingerprint_with(const Dataset& data, HoldOut hold_out) {
  const auto all = std::ssize(data.train) + std::ssize(data.eval);
  const auto split = split_samples(data.labels, all, all, hold_out);
  return fingerprint_of(content_of(data), data.labels, split.train);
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
    const double variance =
        static_cast<double>(squares[c % channels]) / static_cast<double>(count) - mean * mean;
    result.mean.push_back(mean / 255);
    result.std.push_back(std::sqrt(std::max(variance, 1.0)) / 255);
  }
  return result;
}

}  // namespace yoke::trainer
