#include "trainer/data/listing.hpp"

#include <utility>

#include "base/json.hpp"

namespace yoke::trainer {

YOKE_STORED_MEMBERS(Origin, prefix, archive)
YOKE_STORED_MEMBERS(Listing, kind, classes, train, numbered, origins, train_folder,
                    validation_folder, warnings, suspects, removed, damaged, lost)

namespace {

template <class T>
void append_array(std::string& bytes, const std::vector<T>& array) {
  const std::uint64_t count = array.size();
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
  bytes.append(reinterpret_cast<const char*>(array.data()), count * sizeof(T));
}

template <class T>
std::vector<T> take_array(std::string_view& bytes) {
  std::uint64_t count = 0;
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(&count), sizeof count));
  std::vector<T> array(count);
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(array.data()), count * sizeof(T)));
  return array;
}

}  // namespace

void Listing::add(const std::string& path, std::int64_t label) {
  paths.append(path).push_back('\0');
  labels.push_back(static_cast<std::int32_t>(label));
}

std::string pack(Listing listing) {
  std::string bytes;
  // MessagePack takes paths that are not UTF-8.
  append_array(bytes, nlohmann::json::to_msgpack(listing));
  append_array(bytes, std::exchange(listing.labels, {}));
  append_array(bytes, std::exchange(listing.extents, {}));
  // The paths of an unpacked listing have room for this, which saves a copy.
  return std::move(listing.paths.insert(0, bytes));
}

Listing unpack(std::string bytes) {
  std::string_view rest = bytes;
  Listing listing = nlohmann::json::from_msgpack(take_array<std::uint8_t>(rest));
  listing.labels = take_array<std::int32_t>(rest);
  listing.extents = take_array<Extent>(rest);
  listing.paths = std::move(bytes.erase(0, bytes.size() - rest.size()));
  return listing;
}

}  // namespace yoke::trainer
