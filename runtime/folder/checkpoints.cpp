#include "runtime/folder/checkpoints.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ftw.h>
#include <nlohmann/json.hpp>
#include <zlib.h>

#include <cstdio>
#include <map>

#include "topology/text.hpp"

namespace yoke::folder {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int format_version = 1;
constexpr std::size_t kept = 3;
constexpr auto state_file = "state.json";
constexpr auto tensors_file = "tensors.safetensors";
constexpr auto checksums_file = "checksums.json";

/// Newest first.
std::map<std::int64_t, fs::path, std::greater<>> list(const fs::path& folder) {
  std::map<std::int64_t, fs::path, std::greater<>> found;
  if (!fs::exists(folder)) return found;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const auto name = entry.path().filename().string();
    if (const auto step = name.starts_with("step-") ? to_count(name.substr(5)) : std::nullopt) {
      found[*step] = entry.path();
    }
  }
  return found;
}

/// Throws std::runtime_error for damage.
Checkpoint read(std::int64_t step, const fs::path& folder) {
  const auto content = [&](const char* name) {
    auto bytes = read_file(folder / name);
    // What cannot be read today may be whole.
    if (!bytes && errno != ENOENT && errno != ENOTDIR) {
      throw std::invalid_argument(
          fmt::format("cannot read {}: {}", (folder / name).string(), std::generic_category().message(errno)));
    }
    if (!bytes) throw std::runtime_error(fmt::format("{} is missing", name));
    return std::move(*bytes);
  };
  const auto sums = json::parse(content(checksums_file), nullptr, false);
  const auto checked = [&](const char* name) {
    auto bytes = content(name);
    if (!sums.is_object() || sums.value(name, json()) != checksum(bytes)) {
      throw std::runtime_error(fmt::format("{} does not match its checksum", name));
    }
    return bytes;
  };
  Checkpoint checkpoint{step, checked(state_file), {}};
  const auto state = json::parse(checkpoint.state, nullptr, false);
  if (state.is_object() && state.value("format", json()) > format_version) {
    throw std::invalid_argument(fmt::format("{} has format {}, and this release reads up to {}; use a newer yoke",
                                            folder.string(), state["format"].dump(), format_version));
  }
  if (!state.is_object() || state.value("step", json()) != step) throw std::runtime_error("it is not of that step");
  checkpoint.tensors = checked(tensors_file);
  return checkpoint;
}

/// Not fs::remove_all(): the libtorch.so of PyTorch's wheels replaces that with one that crashes on a folder with
/// files.
bool try_to_remove_tree(const fs::path& path) {
  const auto remove_one = [](const char* entry, const struct stat*, int, FTW*) { return std::remove(entry); };
  return nftw(path.c_str(), remove_one, 4, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT;
}

void remove_tree(const fs::path& path) {
  if (!try_to_remove_tree(path)) throw fs::filesystem_error("cannot remove", path, {errno, std::generic_category()});
}

/// A folder leaves under another name, so that no half of it is ever taken for a checkpoint.
void discard(const fs::path& checkpoint) {
  const auto trash = checkpoint.parent_path() / ".discarded";
  remove_tree(trash);
  fs::rename(checkpoint, trash);
  remove_tree(trash);
}

void write(const fs::path& folder, const Checkpoint& checkpoint, const Progress& progress) {
  auto state = nlohmann::ordered_json{{"format", format_version}, {"step", checkpoint.step}};
  state.update(nlohmann::ordered_json::parse(checkpoint.state));
  const auto text = state.dump(2) + '\n';
  const auto partial = folder / ".partial";
  const auto target = folder / fmt::format("step-{:09}", checkpoint.step);
  try {
    remove_tree(partial);
    fs::create_directories(partial);
    write_durably(partial / tensors_file, checkpoint.tensors, progress);
    write_durably(partial / state_file, text, progress);
    const json sums{{state_file, checksum(text)}, {tensors_file, checksum(checkpoint.tensors)}};
    write_durably(partial / checksums_file, sums.dump(2) + '\n', progress);
    make_durable(partial);
    if (!fs::exists(target)) {
      fs::rename(partial, target);
    } else if (renameat2(AT_FDCWD, partial.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) == 0) {
      discard(partial);
    } else {
      // As on NFS. With one more zero, the old one is still found should this be cut short.
      const auto aside = folder / fmt::format("step-0{:09}", checkpoint.step);
      remove_tree(aside);
      fs::rename(target, aside);
      fs::rename(partial, target);
      discard(aside);
    }
    make_durable(folder);
  } catch (const std::system_error& error) {
    try_to_remove_tree(partial);
    throw std::runtime_error(
        fmt::format("cannot save {}: {}. Earlier checkpoints are whole", target.string(), error.code().message()));
  }
}

}  // namespace

std::string checksum(std::string_view bytes) {
  return fmt::format("{:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

Checkpoints::Checkpoints(fs::path folder, Progress progress)
    : folder_(std::move(folder)), progress_(std::move(progress)) {}

std::optional<Checkpoint> Checkpoints::load(std::vector<std::string>& notes, bool set_aside) {
  std::vector<std::pair<fs::path, std::string>> damaged;
  for (const auto& [step, path] : list(folder_)) {
    std::optional<Checkpoint> checkpoint;
    try {
      checkpoint = read(step, path);
    } catch (const std::runtime_error& error) {
      damaged.emplace_back(path, error.what());
    }
    if (progress_) progress_();
    if (!checkpoint) continue;
    for (const auto& [bad, why] : damaged) {
      notes.push_back(fmt::format("checkpoint {} is damaged ({}); step {} is used", bad.string(), why, step));
      if (!set_aside) continue;
      const auto aside = folder_ / ("damaged-" + bad.filename().string());
      remove_tree(aside);
      fs::rename(bad, aside);
    }
    return checkpoint;
  }
  if (damaged.empty()) return std::nullopt;
  throw std::invalid_argument(
      fmt::format("every checkpoint in {} is damaged (in {}, {}). Restore one, or choose another folder to start again",
                  folder_.string(), damaged.front().first.filename().string(), damaged.front().second));
}

void Checkpoints::save(Checkpoint checkpoint, std::int64_t best_step, const fs::path& before) {
  check(true);
  saving_ = std::async(std::launch::async, [this, checkpoint = std::move(checkpoint), best_step, before] {
    const auto start = std::chrono::steady_clock::now();
    if (!before.empty()) make_durable(before);
    write(folder_, checkpoint, progress_);
    std::size_t newer = 0;
    for (const auto& [step, path] : list(folder_)) {
      if (++newer > kept && step != best_step) discard(path);
    }
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start);
  });
}

void Checkpoints::check(bool wait) {
  if (saving_.valid() && (wait || saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)) {
    save_time_ = saving_.get();
  }
}

}  // namespace yoke::folder
