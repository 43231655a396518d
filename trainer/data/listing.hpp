#pragma once

// A listing says which samples a data set of image files has, and where the bytes of each are.

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace yoke::trainer {

/// A folder or an archive that holds samples.
struct Origin {
  std::string prefix;     ///< The user knows a sample by this path, followed by the sample's own.
  std::string archive{};  ///< It is empty for a folder.
};

enum class Storage : std::uint32_t { file, stored, deflated, broken_link };

/// The place of a sample in its origin. A file of a folder needs neither an offset nor a size.
struct Extent {
  std::int64_t offset = 0;
  std::uint32_t size = 0;  ///< It counts the unpacked bytes.
  std::uint32_t origin : 30 = 0;
  Storage storage : 2 = Storage::file;
};

struct Listing {
  std::string kind = "image files";
  std::vector<std::string> classes{};
  /// The paths are relative to their origins, and each ends with a zero byte. A million small
  /// strings would take twice the memory.
  std::string paths{};
  std::vector<std::int32_t> labels{};
  std::int64_t train = 0;  ///< This many files are for training, and the rest for validation.
  bool numbered = false;   ///< The labels were written as numbers, and not as folders' names.

  std::vector<Origin> origins{};
  std::vector<Extent> extents{};  ///< It is empty if all samples are files of the first origin.

  /// These say where the two sets are, if the data has a validation set or names its training set.
  std::string train_folder{}, validation_folder{};
  std::vector<std::string> warnings{};
  /// These samples were bad files earlier in the run. The first still exist.
  std::vector<std::int64_t> suspects{}, removed{};

  std::map<std::string, std::string> damaged{};  ///< These shards lack samples, for these reasons.
  std::int64_t lost = 0;  ///< Those shards, and a table's unusable rows, lack about so many.

  void add(const std::string& path, std::int64_t label);
};

/// These serialize a listing, so that it can be kept and sent to other ranks.
std::string pack(Listing listing);
Listing unpack(std::string bytes);

}  // namespace yoke::trainer
