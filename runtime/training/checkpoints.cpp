// A checkpoint is written to ".partial", flushed, and then renamed to "step-N", so a crash leaves
// either all of it or none. It is removed in the opposite order. Loading tries the newest first,
// and passes over those whose checksums do not match.

#include "runtime/training/checkpoints.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <ftw.h>
#include <nlohmann/json.hpp>

#include <cstdio>
#include <map>

#include "base/checksum.hpp"
#include "base/text.hpp"

namespace yoke::training {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr int format_version = 1;
constexpr std::size_t kept = 3;
constexpr auto state_file = "state.json";
constexpr auto tensors_file = checkpoint_tensors_file;
constexpr auto checksums_file = "checksums.json";

/// Returns the checkpoints by their steps, newest first.
std::map<std::int64_t, fs::path, std::greater<>> list(const fs::path& folder) {
  std::map<std::int64_t, fs::path, std::greater<>> found;
  if (!fs::is_directory(folder)) return found;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const auto name = entry.path().filename().string();
    if (const auto step = name.starts_with("step-") ? to_count(name.substr(5)) : std::nullopt) {
      found[*step] = entry.path();
    }
  }
  return found;
}

/// Says why a checkpoint is damaged.
struct Damage : std::runtime_error {
  using runtime_error::runtime_error;
};

Checkpoint read(const fs::path& folder) {
  const auto content = [&](const char* name) {
    auto bytes = read_file(folder / name);
    if (bytes) return std::move(*bytes);
    if (errno == ENOENT || errno == ENOTDIR) throw Damage(fmt::format("{} is missing", name));
    // A file that cannot be read now may still be whole, so this does not count as damage.
    const std::error_code error(errno, std::generic_category());
    const auto message =
        fmt::format("cannot read {}: {}", (folder / name).string(), error.message());
    if (error == std::errc::permission_denied) throw std::invalid_argument(message);
    throw std::runtime_error(message);
  };
  const auto sums = json::parse(content(checksums_file), nullptr, false);
  const auto checked = [&](const char* name) {
    auto bytes = content(name);
    if (!sums.is_object() || sums.value(name, json()) != checksum(bytes)) {
      throw Damage(fmt::format("{} does not match its checksum", name));
    }
    return bytes;
  };
  Checkpoint checkpoint{0, checked(state_file), {}};
  const auto state = json::parse(checkpoint.state, nullptr, false);
  if (state.is_object() && state.value("format", json()) > format_version) {
    throw std::invalid_argument(
        fmt::format("{} has format {}, and this release reads up to {}; use a newer yoke",
                    folder.string(), state["format"].dump(), format_version));
  }
  if (!state.is_object() || !state.value("step", json()).is_number_integer()) {
    throw Damage("its state has no step");
  }
  checkpoint.step = state["step"];
  checkpoint.tensors = checked(tensors_file);
  return checkpoint;
}

/// This avoids fs::remove_all(), which the libtorch.so of PyTorch's wheels replaces with one that
/// crashes on a folder with files.
bool try_to_remove_tree(const fs::path& path) {
  const auto remove_one = [](const char* entry, const struct stat*, int, FTW*) {
    return std::remove(entry);
  };
  return nftw(path.c_str(), remove_one, 4, FTW_DEPTH | FTW_PHYS) == 0 || errno == ENOENT;
}

void remove_tree(const fs::path& path) {
  if (!try_to_remove_tree(path)) {
    throw fs::filesystem_error("cannot remove", path, {errno, std::generic_category()});
  }
}

/// Renames the folder before removing it, so that half of it is never taken for a checkpoint.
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
  const auto target = folder / checkpoint_name(checkpoint.step);
  try {
    remove_tree(partial);
    fs::create_directories(partial);
    write_durably(partial / tensors_file, checkpoint.tensors, progress);
    write_durably(partial / state_file, text, progress);
    const json sums{{state_file, checksum(text)}, {tensors_file, checksum(checkpoint.tensors)}};
    write_durably(partial / checksums_file, sums.dump(2) + '\n', progress);
    make_durable(partial);
    if (progress) progress();
    if (!fs::exists(target)) {
      fs::rename(partial, target);
    } else if (renameat2(AT_FDCWD, partial.c_str(), AT_FDCWD, target.c_str(), RENAME_EXCHANGE) ==
               0) {
      discard(partial);
    } else {
      // NFS, for one, cannot swap two folders. With one more zero in its name, the old
      // checkpoint is still found if this is cut short.
      const auto aside = folder / fmt::format("step-0{:09}", checkpoint.step);
      remove_tree(aside);
      fs::rename(target, aside);
      fs::rename(partial, target);
      discard(aside);
    }
    make_durable(folder);
  } catch (const std::system_error& error) {
    try_to_remove_tree(partial);
    throw std::runtime_error(fmt::format("cannot save {}: {}. Earlier checkpoints are whole",
                                         target.string(), error.code().message()));
  }
}

}  // namespace

std::string checkpoint_name(std::int64_t step) { return fmt::format("step-{:09}", step); }

bool is_checkpoint(const fs::path& folder) {
  std::error_code error;
  return fs::exists(folder / checksums_file, error) && fs::exists(folder / state_file, error);
}

Checkpoint read_checkpoint(const fs::path& folder) {
  try {
    return read(folder);
  } catch (const Damage& error) {
    throw std::invalid_argument(
        fmt::format("checkpoint {} is damaged ({})", folder.string(), error.what()));
  }
}

std::optional<std::int64_t> newest_step(const fs::path& folder) {
  const auto found = list(folder);
  if (found.empty()) return std::nullopt;
  return found.begin()->first;
}

Checkpoints::Checkpoints(fs::path folder, Progress progress)
    : folder_(std::move(folder)), progress_(std::move(progress)) {}

std::optional<Checkpoint> Checkpoints::load(std::vector<std::string>& notes, bool set_aside) {
  std::vector<std::pair<fs::path, std::string>> damaged;
  for (const auto& [step, path] : list(folder_)) {
    std::optional<Checkpoint> checkpoint;
    try {
      checkpoint = read(path);
      if (checkpoint->step != step) throw Damage("its state is of another step");
    } catch (const Damage& error) {
      checkpoint.reset();
      damaged.emplace_back(path, error.what());
    }
    if (progress_) progress_();
    if (!checkpoint) continue;
    for (const auto& [bad, why] : damaged) {
      notes.push_back(
          fmt::format("checkpoint {} is damaged ({}); step {} is used", bad.string(), why, step));
      if (!set_aside) continue;
      const auto aside = folder_ / ("damaged-" + bad.filename().string());
      remove_tree(aside);
      fs::rename(bad, aside);
    }
    return checkpoint;
  }
  if (damaged.empty()) return std::nullopt;
  throw std::invalid_argument(fmt::format(
      "every checkpoint in {} is damaged (in {}, {}). Restore one, or choose another folder to "
      "start again",
      folder_.string(), damaged.front().first.filename().string(), damaged.front().second));
}

void Checkpoints::save(std::shared_ptr<const Checkpoint> checkpoint, std::int64_t best_step,
                       const fs::path& before) {
  check(true);
  saving_ =
      std::async(std::launch::async, [this, checkpoint = std::move(checkpoint), best_step, before] {
        const auto start = std::chrono::steady_clock::now();
        if (fs::exists(before)) make_durable(before);
        write(folder_, *checkpoint, progress_);
        std::size_t newer = 0;
        for (const auto& [step, path] : list(folder_)) {
          if (++newer <= kept || step == best_step) continue;
          if (progress_) progress_();
          discard(path);
        }
        return std::chrono::duration<double>(std::chrono::steady_clock::now() - start);
      });
}

void Checkpoints::check(bool wait) {
  if (saving_.valid() &&
      (wait || saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)) {
    save_time_ = saving_.get();
  }
}

}  // namespace yoke::training
