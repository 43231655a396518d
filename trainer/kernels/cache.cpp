#include "trainer/kernels/cache.hpp"

#include "base/checksum.hpp"
#include "base/durable.hpp"
#include "base/process.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace yoke::trainer::kernels {
namespace {

namespace fs = std::filesystem;

fs::path default_cache_folder() {
  const auto environment = current_environment();
  for (const auto& [variable, below] : {std::pair{"YOKE_CACHE", "kernels"},
                                        {"XDG_CACHE_HOME", "yoke/kernels"},
                                        {"HOME", ".cache/yoke/kernels"}}) {
    const fs::path base = value_of(environment, variable);
    if (!base.empty()) return base / below;
  }
  return {};
}

std::string entry_for(const std::string& key, const std::string& value) {
  return key + '\n' + checksum(value) + '\n' + value;
}

}  // namespace

Cache::Cache() : folder_(default_cache_folder()) {}

std::optional<std::string> Cache::find(const std::string& key) const {
  if (folder_.empty()) return std::nullopt;
  const auto entry = read_file(folder_ / checksum(key));
  const auto header = entry_for(key, "").size();
  if (!entry || entry->size() < header) return std::nullopt;
  auto value = entry->substr(header);
  if (*entry != entry_for(key, value)) return std::nullopt;
  return value;
}

std::string Cache::keep(const std::string& key, const std::string& value) {
  if (folder_.empty()) {
    failure_ = "HOME is not set";
    return value;
  }
  const auto entry = folder_ / checksum(key);
  const auto draft = folder_ / (".draft-" + random_hex(8));
  std::error_code taken;
  try {
    fs::create_directories(folder_);
    write_durably(draft, entry_for(key, value), {});
    fs::create_hard_link(draft, entry, taken);
    if (taken && !find(key)) fs::rename(draft, entry);
  } catch (const std::system_error& error) {
    failure_ = "cannot write in " + folder_.string() + ": " + error.code().message();
  }
  fs::remove(draft, taken);
  return find(key).value_or(value);
}

}  // namespace yoke::trainer::kernels
