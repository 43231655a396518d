#include "trainer/data/foreign_formats.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "trainer/data/reading.hpp"

namespace yoke::trainer {
namespace {

struct ForeignFormat {
  const char* name;
  std::string_view endings, magic;
  const char* reader;  ///< This opens it in Python.
};

constexpr auto foreign_formats = std::to_array<ForeignFormat>({
    {"Parquet", ".parquet", "PAR1", "datasets.load_dataset('parquet', data_files=FILE)"},
    {"Arrow", ".arrow", "ARROW1", "datasets.Dataset.from_file(FILE)"},
    {"HDF5", ".h5 .hdf5", "\x89HDF", "h5py.File(FILE)"},
    {"NumPy", ".npy .npz", "\x93NUMPY", "numpy.load(FILE)"},
    {"TFRecord", ".tfrecord .tfrecords", "", "tf.data.TFRecordDataset(FILE)"},
    {"pickle", ".pkl .pickle", "", "pickle.load(open(FILE, 'rb')), if you trust it"},
});

bool is_pickled_cifar(const std::filesystem::path& file) {
  const auto name = file.filename().string();
  if (name == "test_batch" || name == "batches.meta") return true;
  if (name.starts_with("data_batch_") && !file.has_extension()) return true;
  return file.parent_path().filename() == "cifar-100-python";
}

}  // namespace

void refuse_foreign_format(const std::filesystem::path& file) {
  if (is_pickled_cifar(file)) {
    throw std::invalid_argument(fmt::format(
        "{} is of the Python version of CIFAR, a pickle, which the trainer never loads. Get the "
        "binary version, cifar-10-binary.tar.gz or cifar-100-binary.tar.gz, and unpack it",
        file.string()));
  }
  const auto start = start_of_file(file, 8);
  for (const auto& [name, endings, magic, reader] : foreign_formats) {
    const bool by_name = std::ranges::count(words(endings), lower_case(file.extension())) > 0;
    if (!by_name && (magic.empty() || !start.starts_with(magic))) continue;
    throw std::invalid_argument(fmt::format(
        "{} is a {} file, which the trainer does not read. To convert it, open it in Python with "
        "{}, and write tar shards as the manual's data.md shows",
        file.string(), name, reader));
  }
}

}  // namespace yoke::trainer
