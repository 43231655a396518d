// Reads the binary versions of CIFAR-10 and CIFAR-100. Each record has one or two label bytes, and
// then a red, a green and a blue plane.

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/text.hpp"
#include "trainer/data/arrays.hpp"
#include "trainer/data/foreign_formats.hpp"
#include "trainer/data/image_tree.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

constexpr Shape cifar_shape{3, 32, 32};
constexpr std::int64_t cifar_plane_bytes = 1024;

struct CifarBatch {
  fs::path path;
  std::int64_t bytes = 0, records = 0;
};

std::vector<std::string> read_class_names(const fs::path& file) {
  std::vector<std::string> names;
  for (auto line : split(start_of_file(file, 1 << 20), '\n')) {
    if (names.size() > 256) break;
    boost::erase_all(line, "\xEF\xBB\xBF");
    boost::trim(line);
    if (!line.empty()) names.push_back(line);
  }
  return names;
}

void read_cifar_batch(const CifarBatch& batch, int label_bytes, std::uint8_t* pixels,
                      std::int32_t* labels) {
  InputFile file(batch.path);
  std::array<std::uint8_t, 2 + 3 * cifar_plane_bytes> record{};
  const int classes = label_bytes == 1 ? 10 : 100;
  for (std::int64_t i = 0; i < batch.records; ++i) {
    const auto bytes = file.read(label_bytes + 3 * cifar_plane_bytes);
    if (std::ssize(bytes) != label_bytes + 3 * cifar_plane_bytes) {
      throw std::invalid_argument(fmt::format("{} is cut short", batch.path.string()));
    }
    std::memcpy(record.data(), bytes.data(), bytes.size());
    labels[i] = record[label_bytes - 1];  // in CIFAR-100, this is the fine label
    if (labels[i] >= classes) {
      throw std::invalid_argument(
          fmt::format("{} is damaged: record {} has label {}, and there are {} classes",
                      batch.path.string(), i, labels[i], classes));
    }
    for (std::int64_t at = 0; at < 3 * cifar_plane_bytes; ++at) {
      *pixels++ = record[label_bytes + at % 3 * cifar_plane_bytes + at / 3];
    }
  }
}

}  // namespace

std::optional<Arrays> find_cifar(const fs::path& folder) {
  std::vector<CifarBatch> batches;
  // Element n counts the files that divide evenly into records with n label bytes.
  std::array<std::uintmax_t, 3> whole_records{};
  for (const auto& path : visible_files(folder)) {
    const auto name = boost::to_lower_copy(path.filename().string());
    if (name == "data_batch_1") refuse_foreign_format(path);
    if (!name.ends_with(".bin")) continue;
    auto& batch = batches.emplace_back(CifarBatch{path});
    with_retries(path, [&] { batch.bytes = static_cast<std::int64_t>(fs::file_size(path)); });
    for (const int bytes : {1, 2}) {
      if (batch.bytes % (bytes + 3 * cifar_plane_bytes) == 0) ++whole_records[bytes];
    }
  }
  const auto has_cifar_name = [](const CifarBatch& batch) {
    return boost::icontains(batch.path.filename().string(), "batch") ||
           batch.path.stem() == "train";
  };
  if (whole_records[1] + whole_records[2] == 0 &&
      std::none_of(batches.begin(), batches.end(), has_cifar_name)) {
    return std::nullopt;
  }

  const bool is_cifar_100 = whole_records[2] > whole_records[1] ||
                            (whole_records[2] == whole_records[1] &&
                             type_of_file(folder / "train.bin") != fs::file_type::not_found);
  const int label_bytes = is_cifar_100 ? 2 : 1;
  const auto for_training = [](const CifarBatch& batch) {
    return !boost::icontains(batch.path.filename().string(), "test");
  };
  std::stable_partition(batches.begin(), batches.end(), for_training);
  Arrays arrays{is_cifar_100 ? "CIFAR-100" : "CIFAR-10", cifar_shape};
  for (auto& batch : batches) {
    const auto bytes = batch.bytes;
    const auto record = label_bytes + 3 * cifar_plane_bytes;
    if (bytes == 0 || bytes % record != 0) {
      throw std::invalid_argument(fmt::format(
          "{} is damaged or cut short: {} bytes are not a whole number of {}-byte records",
          batch.path.string(), bytes, record));
    }
    batch.records = bytes / record;
    arrays.files.push_back(batch.path);
    if (for_training(batch)) {
      arrays.train += batch.records;
    } else {
      arrays.test += batch.records;
    }
  }
  arrays.stored = arrays.train + arrays.test;
  arrays.classes =
      read_class_names(folder / (is_cifar_100 ? "fine_label_names.txt" : "batches.meta.txt"));
  arrays.read = [batches, label_bytes](std::uint8_t* pixels, std::int32_t* labels,
                                       const auto& progress) {
    for (const auto& batch : batches) {
      with_retries(batch.path, [&] { read_cifar_batch(batch, label_bytes, pixels, labels); });
      pixels += batch.records * cifar_shape.size();
      labels += batch.records;
      progress();
    }
  };
  return arrays;
}

}  // namespace yoke::trainer
