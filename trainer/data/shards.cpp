#include "trainer/data/shards.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "base/csv.hpp"
#include "base/text.hpp"
#include "trainer/data/bad_file_limit.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/split_names.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

using Shards = std::vector<Shard>;

std::string label_of_value(const nlohmann::json& value) {
  if (value.is_string()) return trim(value.get<std::string>());
  return value.is_number() || value.is_boolean() ? value.dump() : "";
}

std::string label_in_json(const std::string& text, const std::string& name) {
  const auto value = nlohmann::json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!value.is_object()) return label_of_value(value);
  std::map<std::string, const char*> keys_by_label;
  for (const char* key : {"label", "cls", "class"}) {
    if (value.contains(key)) keys_by_label.emplace(label_of_value(value[key]), key);
  }
  if (keys_by_label.size() > 1) {
    throw std::invalid_argument(
        fmt::format("the label in {} could be its '{}' or its '{}'. Keep one, or add .cls files",
                    name, keys_by_label.begin()->second, keys_by_label.rbegin()->second));
  }
  return keys_by_label.empty() ? "" : keys_by_label.begin()->first;
}

std::string label_for(const std::string& key, const ArchiveIndex& index, const std::string& shard) {
  if (const auto text = index.labels.find(key + ".cls"); text != index.labels.end()) {
    return trim(decode_text(text->second, shard + '/' + text->first));
  }
  const auto json = index.labels.find(key + ".json");
  return json == index.labels.end() ? "" : label_in_json(json->second, shard + '/' + json->first);
}

/// The file's name counts before that of its folder.
std::optional<SplitName> split_of_shard(const fs::path& file, const Shards& all) {
  if (auto meaning = parse_split_name(file.filename())) return meaning;
  const auto folder = file.parent_path();
  const bool all_together = fs::path(all.front().file).parent_path() == folder &&
                            fs::path(all.back().file).parent_path() == folder;
  return all_together ? std::nullopt : parse_split_name(folder.filename());
}

std::string describe_shards(const Shards& shards) {
  const auto first = fs::path(shards.front().file);
  const auto name = as_text((first.parent_path().filename() / first.filename()).string());
  return shards.size() == 1 ? name : fmt::format("{} and {} more", name, shards.size() - 1);
}

/// A damaged shard is taken to have held as many samples as the median sound one.
void count_losses(Listing& listing, const Shards& shards) {
  std::vector<std::int64_t> sizes;
  for (const auto& shard : shards) {
    if (shard.damage.empty()) sizes.push_back(std::ssize(shard.samples));
  }
  std::ranges::sort(sizes);
  for (const auto& [file, samples, unpaired, damage] : shards) {
    const auto found = std::ssize(samples);
    if (!damage.empty()) {
      // With no sound shard to compare, it may have lost most of its samples.
      listing.lost +=
          sizes.empty() ? found + 1 : std::max<std::int64_t>(sizes[sizes.size() / 2] - found, 1);
      listing.damaged[as_text(file)] = as_text(fmt::format(
          "it is damaged ({}), and only {} can be read", damage, counted(found, "sample")));
    } else if (!unpaired.empty()) {
      listing.lost += std::ssize(unpaired);
      listing.damaged[as_text(file)] =
          as_text("these lack their image, or their label in a .cls or .json file: " +
                  some_of(unpaired, 3));
    }
  }
}

Listing list_one_split(const std::string& path, Shards shards, bool labelled) {
  Listing listing{.kind = counted(shards.size(), "tar shard")};
  count_losses(listing, shards);
  std::vector<LabelledFile> samples;
  for (auto& shard : shards) {
    for (auto& sample : std::exchange(shard.samples, {})) {
      sample.extent.origin = listing.origins.size();
      samples.push_back(std::move(sample));
    }
    listing.origins.push_back({shard.file + '/', shard.file});
  }
  const auto all = std::ssize(samples) + listing.lost;
  if (all == 0) throw std::invalid_argument(fmt::format("{} holds no images", path));
  if (is_over_limit(listing.lost, all)) {
    std::vector<std::string> reasons;
    for (const auto& [file, why] : listing.damaged) {
      reasons.push_back(fmt::format("{}: {}", file, why));
    }
    const auto* cure =
        samples.empty() && !shards[0].unpaired.empty()
            ? "An archive of class folders is given by itself, as --data or --val-data"
            : "Repair those shards, or leave them out";
    throw std::invalid_argument(
        fmt::format("too many samples of {} cannot be read, about {} of {}. {}. {}", path,
                    listing.lost, all, some_of(reasons, 5), cure));
  }
  if (labelled) {
    add_labelled(listing, std::move(samples));
    return listing;
  }
  for (const auto& sample : samples) {
    listing.add(sample.path, 0);
    listing.extents.push_back(sample.extent);
  }
  return listing;
}

}  // namespace

Shard shard_of(const std::string& file, const ArchiveIndex& index, bool labelled) {
  Shard shard{.file = file, .damage = index.damage};
  std::map<std::string, const std::string*> images_by_key;
  for (const auto& [name, extent] : index.images) {
    const auto key = fs::path(name).replace_extension().string();
    auto label = labelled ? label_for(key, index, file) : "none";
    if (label.empty()) {
      shard.unpaired.push_back(name);
      continue;
    }
    if (const auto [other, is_new] = images_by_key.emplace(key, &name); labelled && !is_new) {
      throw std::invalid_argument(
          fmt::format("{} has both {} and {} for one label. Keep one image for each sample", file,
                      *other->second, name));
    }
    shard.samples.push_back({name, std::move(label), extent});
  }
  // A second picture of a sample, such as 7.mask.png, is no loss.
  std::erase_if(shard.unpaired, [&](const std::string& name) {
    return images_by_key.contains(fs::path(name).replace_extension().replace_extension());
  });
  for (const auto& [name, text] : index.labels) {
    if (!labelled || !name.ends_with(".cls")) continue;
    if (!images_by_key.contains(fs::path(name).replace_extension())) shard.unpaired.push_back(name);
  }
  return shard;
}

Listing list_shards(const std::string& path, std::vector<Shard> shards, bool labelled) {
  if (!labelled) return list_one_split(path, std::move(shards), labelled);
  constexpr int for_training = -2, unnamed = -1;
  std::vector<int> splits;
  for (const auto& shard : shards) {
    const auto meaning = split_of_shard(shard.file, shards);
    splits.push_back(unnamed);
    if (meaning) splits.back() = meaning->for_training ? for_training : meaning->precedence;
  }
  std::map<int, Shards> by_split;
  for (std::size_t i = 0; i < shards.size(); ++i) {
    by_split[splits[i]].push_back(std::move(shards[i]));
  }
  const auto take = [&](auto split) { return std::move(by_split.extract(split).mapped()); };

  auto train = take(by_split.begin());
  const auto name_of_train = describe_shards(train);
  auto listing = list_one_split(path, std::move(train), labelled);
  if (const auto next = by_split.upper_bound(unnamed); next != by_split.end()) {
    auto validation = take(next);
    const auto name = describe_shards(validation);
    set_validation(listing, list_one_split(path, std::move(validation), labelled), name);
    listing.train_folder = name_of_train;
    listing.kind = counted(listing.origins.size(), "tar shard");
  }
  for (const auto& [split, unused] : by_split) {
    listing.warnings.push_back("not used, being neither the training nor the validation set: " +
                               describe_shards(unused));
  }
  return listing;
}

}  // namespace yoke::trainer
