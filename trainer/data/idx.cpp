// IDX, the format of MNIST and its relatives, plain or under gzip.

#include <boost/algorithm/string.hpp>
#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "trainer/data/arrays.hpp"
#include "trainer/data/listing.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& path, const std::string& why) {
  throw std::invalid_argument(fmt::format("{} {}", path.string(), why));
}

class IdxFile {
 public:
  explicit IdxFile(fs::path path) : path_(std::move(path)), file_(gzopen(path_.c_str(), "rbe"), gzclose) {
    if (!file_) refuse(path_, fmt::format("cannot be read: {}", std::strerror(errno)));
    gzbuffer(file_.get(), 256 << 10);
  }

  /// The sizes of its dimensions; none if it is not an IDX file.
  std::vector<std::int64_t> read_header() {
    std::array<std::uint8_t, 4> word{};
    if (gzread(file_.get(), word.data(), 4) != 4 || word[0] != 0 || word[1] != 0 || word[2] < 8 || word[2] > 14 ||
        word[3] < 1 || word[3] > 4)
      return {};
    if (word[2] != 8) refuse(path_, "holds values other than unsigned bytes");
    std::vector<std::int64_t> sizes(word[3]);
    // Deflate shrinks by 1,032 times at best.
    const auto room =
        static_cast<double>(fs::file_size(path_)) * (gzdirect(file_.get()) != 0 ? 1 : 1032) - 4.0 * (word[3] + 1);
    double claimed = 1;
    for (auto& size : sizes) {
      read(word.data(), word.size());
      for (const auto byte : word) size = size << 8 | byte;
      claimed *= static_cast<double>(size);
    }
    if (claimed == 0) refuse(path_, "holds no samples");
    if (claimed > room) {
      refuse(path_,
             fmt::format("is damaged or cut short: its header claims {:.0f} bytes, more than the file holds", claimed));
    }
    return sizes;
  }

  void read(std::uint8_t* into, std::size_t bytes) {
    if (gzfread(into, 1, bytes, file_.get()) != bytes) refuse(path_, "is damaged or cut short; get it again");
  }

  /// gzip checks its checksum only at the end.
  void expect_end() {
    int error = Z_OK;
    const bool ended = gzgetc(file_.get()) < 0;
    gzerror(file_.get(), &error);
    if (!ended || error != Z_OK) {
      refuse(path_, ended ? "is damaged or cut short; get it again" : "is damaged: it holds more than its header says");
    }
  }

 private:
  fs::path path_;
  std::unique_ptr<gzFile_s, decltype(&gzclose)> file_;
};

struct Found {
  fs::path path;
  std::vector<std::int64_t> sizes;
};

struct Split {
  Found images, labels;
};

void file_under(Split& split, const Found& found) {
  Found& place = found.sizes.size() == 1 ? split.labels : split.images;
  // The files come in order, so a compressed copy follows its plain one.
  if (place.path.empty()) place = found;
  if (place.path != found.path && place.path.string() + ".gz" != found.path.string()) {
    refuse(found.path, fmt::format("and {} are the same part of a data set; keep one set in a folder",
                                   place.path.filename().string()));
  }
}

Shape check(const Split& split) {
  const auto& [images, labels] = split;
  if (images.path.empty()) refuse(labels.path, "has no IDX file of images beside it");
  if (labels.path.empty()) refuse(images.path, "has no IDX file of labels beside it");
  if (images.sizes[0] != labels.sizes[0]) {
    refuse(images.path, fmt::format("has {} images, and {} has {} labels", images.sizes[0],
                                    labels.path.filename().string(), labels.sizes[0]));
  }
  const auto& sizes = images.sizes;
  const Shape shape{sizes.size() == 4 ? sizes[3] : 1, sizes.size() == 2 ? 1 : sizes[1],
                    sizes[sizes.size() == 2 ? 1 : 2]};
  if (shape.channels > 4) refuse(images.path, "must be laid out as samples, rows, columns and up to 4 channels");
  return shape;
}

void read_split(const Split& split, std::uint8_t* pixels, std::int32_t* labels, const std::function<void()>& progress) {
  constexpr std::int64_t piece = 16 << 20;
  const auto count = split.images.sizes[0];
  IdxFile images(split.images.path);
  images.read_header();
  const auto bytes = count * check(split).size();
  for (std::int64_t done = 0; done < bytes; done += piece, progress()) {
    images.read(pixels + done, std::min(piece, bytes - done));
  }
  images.expect_end();
  IdxFile names(split.labels.path);
  names.read_header();
  std::vector<std::uint8_t> narrow(count);
  names.read(narrow.data(), narrow.size());
  names.expect_end();
  std::copy(narrow.begin(), narrow.end(), labels);
}

}  // namespace

std::optional<Arrays> find_idx(const fs::path& folder) {
  Split train;
  Split test;
  const auto is_empty = [](const Split& split) { return split.images.path.empty() && split.labels.path.empty(); };
  for (const auto& path : visible_files(folder)) {
    const auto name = boost::to_lower_copy(path.filename().string());
    if (name.ends_with(".bin")) continue;  // a CIFAR record may begin as a header does
    const Found found{path, IdxFile(path).read_header()};
    if (found.sizes.empty() && (name.ends_with("-ubyte") || name.ends_with("-ubyte.gz"))) {
      refuse(path, "is damaged: it has no IDX header");
    }
    const bool for_testing =
        boost::contains(name, "t10k") || boost::contains(name, "test") || boost::contains(name, "val");
    if (!found.sizes.empty()) file_under(for_testing ? test : train, found);
  }
  if (is_empty(train) && is_empty(test)) return std::nullopt;
  if (is_empty(train)) refuse(folder, "has IDX files for testing, and none for training");

  Arrays arrays{"IDX", check(train), train.images.sizes[0]};
  if (!is_empty(test)) {
    if (check(test) != arrays.shape) refuse(test.images.path, "has images of another size than the training ones");
    arrays.test = test.images.sizes[0];
  }
  arrays.stored = arrays.train + arrays.test;
  if (boost::icontains(folder.string(), "fashion-mnist") || boost::icontains(folder.string(), "fashionmnist")) {
    arrays.classes = {"T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
                      "Sandal",      "Shirt",   "Sneaker",  "Bag",   "Ankle boot"};
  }
  arrays.read = [train, test, count = arrays.train, size = arrays.shape.size()](auto* pixels, auto* labels,
                                                                                const auto& progress) {
    read_split(train, pixels, labels, progress);
    if (!test.images.path.empty()) read_split(test, pixels + count * size, labels + count, progress);
  };
  return arrays;
}

}  // namespace yoke::trainer
