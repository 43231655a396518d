#include "base/cache.hpp"

#include "base/checksum.hpp"
#include "base/durable.hpp"
#include "base/process.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace yoke {
namespace {

namespace fs = std::filesystem;

std::string header_for(const std::string& key, std::string_view value) {
  return key + '\n' + checksum(value) + '\n';
}

}  // namespace

Cache Cache::of_user(const std::string& name) {
  const auto environment = current_environment();
  for (const auto& [variable, below] :
       {std::pair{"YOKE_CACHE", ""}, {"XDG_CACHE_HOME", "yoke"}, {"HOME", ".cache/yoke"}}) {
    const fs::path base = value_of(environment, variable);
    if (!base.empty()) return Cache(base / below / name);
  }
  return Cache(fs::path());
}

std::optional<std::string> Cache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  auto entry = read_file(folder_ / checksum(key));
  const auto header = header_for(key, "").size();
  if (!entry || entry->size() < header) return std::nullopt;
  if (!entry->starts_with(header_for(key, std::string_view(*entry).substr(header)))) return {};
  entry->erase(0, header);
  return entry;
}

std::string Cache::keep(const std::string& key, const std::string& value) {
  store(key, value, /*overwrite=*/false);
  return find(key).value_or(value);
}

void Cache::replace(const std::string& key, const std::string& value) {
  store(key, value, /*overwrite=*/true);
}

void Cache::store(const std::string& key, const std::string& value, bool overwrite) {
  if (folder_.empty()) {
    failure_ = "HOME is not set";
    return;
  }
  const auto entry = folder_ / checksum(key);
  const auto draft = folder_ / (".draft-" + random_hex(8));
  std::error_code taken;
  try {
    fs::create_directories(folder_);
    write_durably(draft, header_for(key, value) + value, {});
    fs::create_hard_link(draft, entry, taken);
    if (taken && (overwrite || !find(key))) fs::rename(draft, entry);
  } catch (const std::system_error& error) {
    failure_ = "cannot write in " + folder_.string() + ": " + error.code().message();
  }
  fs::remove(draft, taken);
}

}  // namespace yoke
