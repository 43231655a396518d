// The binary versions of CIFAR-10 and CIFAR-100: records of one or two label bytes, then a red, a green and a blue
// plane.

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "trainer/data/arrays.hpp"
#include "trainer/data/listing.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

constexpr Shape shape{3, 32, 32};
constexpr std::int64_t plane = 1024;

struct Batch {
  fs::path path;
  std::int64_t records = 0;
};

std::vector<std::string> names_in(const fs::path& file) {
  std::vector<std::string> names;
  std::ifstream lines(file);
  for (std::string line; names.size() <= 256 && std::getline(lines, line);) {
    boost::erase_all(line, "\xEF\xBB\xBF");
    boost::trim(line);
    if (!line.empty()) names.push_back(line);
  }
  return names;
}

void read_batch(const Batch& batch, int label_bytes, std::uint8_t* pixels, std::int32_t* labels) {
  std::ifstream file(batch.path, std::ios::binary);
  std::array<std::uint8_t, 2 + 3 * plane> record{};
  const int classes = label_bytes == 1 ? 10 : 100;
  for (std::int64_t i = 0; i < batch.records; ++i) {
    if (!file.read(reinterpret_cast<char*>(record.data()), label_bytes + 3 * plane)) {
      throw std::invalid_argument(fmt::format("{} cannot be read", batch.path.string()));
    }
    labels[i] = record[label_bytes - 1];  // the finer of two
    if (labels[i] >= classes) {
      throw std::invalid_argument(fmt::format("{} is damaged: record {} has label {}, and there are {} classes",
                                              batch.path.string(), i, labels[i], classes));
    }
    for (std::int64_t at = 0; at < 3 * plane; ++at) *pixels++ = record[label_bytes + at % 3 * plane + at / 3];
  }
}

}  // namespace

std::optional<Arrays> find_cifar(const fs::path& folder) {
  std::vector<Batch> batches;
  std::array<std::uintmax_t, 3> whole_records{};  // files that divide into records with one, or two, label bytes
  for (const auto& path : visible_files(folder)) {
    const auto name = boost::to_lower_copy(path.filename().string());
    if (name == "data_batch_1") {
      throw std::invalid_argument(
          fmt::format("{} is the Python version of CIFAR; get the binary version", folder.string()));
    }
    if (!name.ends_with(".bin")) continue;
    batches.push_back({path});
    for (const int bytes : {1, 2}) whole_records[bytes] += fs::file_size(path) % (bytes + 3 * plane) == 0 ? 1 : 0;
  }
  const auto named_so = [](const Batch& batch) {
    return boost::icontains(batch.path.filename().string(), "batch") || batch.path.stem() == "train";
  };
  if (whole_records[1] + whole_records[2] == 0 && std::none_of(batches.begin(), batches.end(), named_so)) {
    return std::nullopt;
  }

  const bool hundred =
      whole_records[2] > whole_records[1] || (whole_records[2] == whole_records[1] && fs::exists(folder / "train.bin"));
  const int label_bytes = hundred ? 2 : 1;
  const auto for_training = [](const Batch& batch) {
    return !boost::icontains(batch.path.filename().string(), "test");
  };
  std::stable_partition(batches.begin(), batches.end(), for_training);
  Arrays arrays{hundred ? "CIFAR-100" : "CIFAR-10", shape};
  for (auto& batch : batches) {
    const auto bytes = static_cast<std::int64_t>(fs::file_size(batch.path));
    const auto record = label_bytes + 3 * plane;
    if (bytes == 0 || bytes % record != 0) {
      throw std::invalid_argument(
          fmt::format("{} is damaged or cut short: {} bytes are not a whole number of {}-byte records",
                      batch.path.string(), bytes, record));
    }
    batch.records = bytes / record;
    (for_training(batch) ? arrays.train : arrays.test) += batch.records;
  }
  if (arrays.train == 0) {
    throw std::invalid_argument(
        fmt::format("{} has a CIFAR batch for testing, and none for training", folder.string()));
  }
  arrays.stored = arrays.train + arrays.test;
  arrays.classes = names_in(folder / (hundred ? "fine_label_names.txt" : "batches.meta.txt"));
  arrays.read = [batches, label_bytes](std::uint8_t* pixels, std::int32_t* labels, const auto& progress) {
    for (const auto& batch : batches) {
      read_batch(batch, label_bytes, pixels, labels);
      pixels += batch.records * shape.size();
      labels += batch.records;
      progress();
    }
  };
  return arrays;
}

}  // namespace yoke::trainer
