// Reads IDX, the format of MNIST and its relatives. The files may be plain or compressed with gzip.

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <memory>

#include "trainer/data/arrays.hpp"
#include "trainer/data/image_tree.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void throw_bad_idx(const fs::path& path, const std::string& why) {
  throw std::invalid_argument(fmt::format("{} {}", path.string(), why));
}

/// An error of the storage is thrown as std::system_error, for with_retries().
class IdxFile {
 public:
  explicit IdxFile(fs::path path)
      : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
    if (!file_) throw std::system_error(errno, std::generic_category());
    gzbuffer(file_.get(), 256 << 10);
  }

  /// Returns the size of each dimension, or no sizes if this is not an IDX file.
  std::vector<std::int64_t> read_header() {
    std::array<std::uint8_t, 4> word{};
    if (read_some(word.data(), 4) != 4 || word[0] != 0 || word[1] != 0 || word[2] < 8 ||
        word[2] > 14 || word[3] < 1 || word[3] > 4) {
      return {};
    }
    if (word[2] != 8) throw_bad_idx(path_, "holds values other than unsigned bytes");
    std::vector<std::int64_t> sizes(word[3]);
    // Deflate compresses by a factor of 1,032 at most.
    const int expansion = gzdirect(file_.get()) != 0 ? 1 : 1032;
    const auto room = static_cast<double>(fs::file_size(path_)) * expansion - 4.0 * (word[3] + 1);
    double claimed = 1;
    for (auto& size : sizes) {
      read(word.data(), word.size());
      for (const auto byte : word) size = size << 8 | byte;
      claimed *= static_cast<double>(size);
    }
    if (claimed == 0) throw_bad_idx(path_, "holds no samples");
    if (claimed > room) {
      throw_bad_idx(
          path_,
          fmt::format(
              "is damaged or cut short: its header claims {:.0f} bytes, more than the file holds",
              claimed));
    }
    return sizes;
  }

  void read(std::uint8_t* into, std::size_t bytes) {
    if (read_some(into, bytes) != bytes) {
      throw_bad_idx(path_, "is damaged or cut short; get it again");
    }
  }

  /// Reads to the end of the file, because gzip verifies its checksum only there.
  void expect_end() {
    int error = Z_OK;
    std::uint8_t next = 0;
    const bool ended = read_some(&next, 1) == 0;
    gzerror(file_.get(), &error);
    if (!ended) throw_bad_idx(path_, "is damaged: it holds more than its header says");
    if (error != Z_OK) throw_bad_idx(path_, "is damaged or cut short; get it again");
  }

 private:
  std::size_t read_some(std::uint8_t* into, std::size_t bytes) {
    const auto count = gzfread(into, 1, bytes, file_.get());
    const int cause = errno;
    int error = Z_OK;
    gzerror(file_.get(), &error);
    if (error == Z_ERRNO) throw std::system_error(cause, std::generic_category());
    return count;
  }

  fs::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

struct IdxHeader {
  fs::path path;
  std::vector<std::int64_t> sizes;
};

struct IdxSplit {
  IdxHeader images, labels;
};

void add_to_split(IdxSplit& split, const IdxHeader& found) {
  IdxHeader& place = found.sizes.size() == 1 ? split.labels : split.images;
  // The files come in order, so a compressed copy follows its plain one.
  if (place.path.empty()) place = found;
  if (place.path != found.path && place.path.string() + ".gz" != found.path.string()) {
    throw_bad_idx(found.path,
                  fmt::format("and {} are the same part of a data set; keep one set in a folder",
                              place.path.filename().string()));
  }
}

Shape checked_image_shape(const IdxSplit& split) {
  const auto& [images, labels] = split;
  if (images.path.empty()) throw_bad_idx(labels.path, "has no IDX file of images beside it");
  if (labels.path.empty()) throw_bad_idx(images.path, "has no IDX file of labels beside it");
  if (images.sizes[0] != labels.sizes[0]) {
    throw_bad_idx(images.path, fmt::format("has {} images, and {} has {} labels", images.sizes[0],
                                           labels.path.filename().string(), labels.sizes[0]));
  }
  const auto& sizes = images.sizes;
  Shape shape{1, 1, sizes[1]};  // with two dimensions, each sample is a single row
  if (sizes.size() > 2) shape = {1, sizes[1], sizes[2]};
  if (sizes.size() == 4) shape.channels = sizes[3];
  if (shape.channels > 4) {
    throw_bad_idx(images.path, "must be laid out as samples, rows, columns and up to 4 channels");
  }
  return shape;
}

void read_idx_split(const IdxSplit& split, std::uint8_t* pixels, std::int32_t* labels,
                    const std::function<void()>& progress) {
  constexpr std::int64_t chunk_bytes = 16 << 20;
  const auto count = split.images.sizes[0];
  const auto bytes = count * checked_image_shape(split).size();
  with_retries(split.images.path, [&] {
    IdxFile file(split.images.path);
    file.read_header();
    for (std::int64_t done = 0; done < bytes; done += chunk_bytes) {
      file.read(pixels + done, std::min(chunk_bytes, bytes - done));
      progress();
    }
    file.expect_end();
  });
  std::vector<std::uint8_t> label_bytes(count);
  with_retries(split.labels.path, [&] {
    IdxFile file(split.labels.path);
    file.read_header();
    file.read(label_bytes.data(), label_bytes.size());
    file.expect_end();
  });
  std::copy(label_bytes.begin(), label_bytes.end(), labels);
}

}  // namespace

std::optional<Arrays> find_idx(const fs::path& folder) {
  IdxSplit train;
  IdxSplit test;
  std::vector<fs::path> files;
  const auto is_empty = [](const IdxSplit& split) {
    return split.images.path.empty() && split.labels.path.empty();
  };
  for (const auto& path : visible_files(folder)) {
    const auto name = boost::to_lower_copy(path.filename().string());
    if (name.ends_with(".bin")) continue;    // a CIFAR record can look like an IDX header
    if (has_archive_ending(path)) continue;  // there may be thousands of shards
    IdxHeader found{path};
    with_retries(path, [&] { found.sizes = IdxFile(path).read_header(); });
    if (found.sizes.empty() && (name.ends_with("-ubyte") || name.ends_with("-ubyte.gz"))) {
      throw_bad_idx(path, "is damaged: it has no IDX header");
    }
    const bool for_testing = boost::contains(name, "t10k") || boost::contains(name, "test") ||
                             boost::contains(name, "val");
    if (found.sizes.empty()) continue;
    add_to_split(for_testing ? test : train, found);
    files.push_back(path);
  }
  if (is_empty(train) && is_empty(test)) return std::nullopt;

  Arrays arrays{"IDX", checked_image_shape(is_empty(train) ? test : train)};
  if (!is_empty(train)) arrays.train = train.images.sizes[0];
  if (!is_empty(test)) {
    if (checked_image_shape(test) != arrays.shape) {
      throw_bad_idx(test.images.path, "has images of another size than the training ones");
    }
    arrays.test = test.images.sizes[0];
  }
  arrays.stored = arrays.train + arrays.test;
  arrays.files = std::move(files);
  if (boost::icontains(folder.string(), "fashion-mnist") ||
      boost::icontains(folder.string(), "fashionmnist")) {
    arrays.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  arrays.read = [train, test, count = arrays.train, size = arrays.shape.size()](
                    auto* pixels, auto* labels, const auto& progress) {
    if (count > 0) read_idx_split(train, pixels, labels, progress);
    if (!test.images.path.empty()) {
      read_idx_split(test, pixels + count * size, labels + count, progress);
    }
  };
  return arrays;
}

}  // namespace yoke::trainer
