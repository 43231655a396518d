#include "trainer/data/table_listing.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"
#include "trainer/data/bad_file_limit.hpp"
#include "trainer/data/file_finder.hpp"
#include "trainer/data/label_table.hpp"
#include "trainer/data/labels.hpp"
#include "trainer/data/names.hpp"
#include "trainer/data/reading.hpp"
#include "trainer/data/split_names.hpp"

namespace yoke::trainer {
namespace {

namespace fs = std::filesystem;

std::string text_of_table(const std::string& file) {
  std::string bytes;
  with_retries(file, [&] {
    InputFile input(file);
    bytes = input.read(input.size());
  });
  return decode_text(std::move(bytes), file);
}

/// Returns false if one of the file's folders is named as another split.
bool lies_in_split(const fs::path& file, const SplitName& split) {
  return std::ranges::none_of(file.parent_path(), [&](const fs::path& folder) {
    const auto other = parse_split_name(folder);
    if (!other || (other->for_training && split.for_training)) return false;
    return other->for_training != split.for_training || other->is_test() != split.is_test();
  });
}

/// Returns each row's image, or "". If some names fit several, as 1.jpg does in train/ and test/,
/// all rows are taken from the folders of their own split.
FileNames search_for_rows(const LabelTable& table, const FileFinder& finder) {
  std::vector<FileNames> matches;
  for (const auto& row : table.rows) matches.push_back(finder.matches(row.cell(table.files)));
  const bool by_split = std::ranges::any_of(matches, [](auto& each) { return each.size() > 1; });
  const auto column = split_column(table);
  const auto of_table = parse_split_name(fs::path(table.file).stem()).value_or(SplitName{true});
  FileNames files;
  for (auto& found : matches) {
    const auto& row = table.rows[files.size()];
    const auto split = column ? parse_split_name(row.cell(*column)).value_or(of_table) : of_table;
    if (by_split) std::erase_if(found, [&](auto& file) { return !lies_in_split(file, split); });
    if (found.size() > 1) {
      throw std::invalid_argument(
          fmt::format("{}, line {}: '{}' could be any of {}. Write the folders into the column",
                      table.file, row.line, row.cell(table.files), some_of(found, 3)));
    }
    files.push_back(found.empty() ? "" : found[0]);
  }
  return files;
}

/// Among larger classes, one with a single row is usually a slip of the keyboard.
void warn_of_single_labels(Listing& listing) {
  constexpr std::size_t least_mean_size = 3;
  if (listing.labels.size() < least_mean_size * listing.classes.size()) return;
  FileNames singles;
  for (std::int32_t label = 0; label < std::ssize(listing.classes); ++label) {
    if (std::ranges::equal_range(listing.labels, label).size() != 1) continue;
    singles.push_back("'" + listing.classes[label] + "'");
  }
  if (singles.empty()) return;
  listing.warnings.push_back("these labels have only one row, and may be mistyped: " +
                             some_of(singles, 5));
}

/// Collects the rows of each split, and the account of those that cannot be used.
class RowCollector {
 public:
  RowCollector(const LabelTable& table, const TableRequest& request)
      : table_(table), request_(request), splits_(split_column(table)) {
    if (request.labelled) labels_ = label_column(table, request.known);
    known_.insert(request.known.begin(), request.known.end());
  }

  void add(const CsvRow& row, const std::string& file) {
    const auto split =
        splits_ && request_.labelled ? parse_split_name(row.cell(*splits_)) : SplitName{true};
    const auto label = label_of(row);
    if (file.empty()) {
      return lose(row, fmt::format("there is no image '{}'", row.cell(table_.files)));
    }
    if (!split) return lose(row, fmt::format("'{}' is not a split", row.cell(splits_.value_or(0))));
    if (label.empty() && split->is_test()) return;
    if (label.empty()) return lose(row, "it has no label");
    const auto [earlier, is_new] = rows_by_file_.emplace(file, &row);
    if (is_new) {
      return by_split_[split->for_training ? -1 : split->precedence].push_back({file, label});
    }
    const auto& first = *earlier->second;
    if (label != label_of(first) || (splits_ && row.cell(*splits_) != first.cell(*splits_))) {
      throw std::invalid_argument(
          fmt::format("{}, lines {} and {}: {} has two labels or splits. Keep one row for an image",
                      table_.file, first.line, row.line, file));
    }
    repeats_.push_back(std::to_string(row.line));
  }

  Listing finish(const std::string& root) {
    const auto rows = std::ssize(table_.rows);
    listing_.lost = std::ssize(losses_);
    if (by_split_.empty() || is_over_limit(listing_.lost, rows)) {
      throw std::invalid_argument(
          fmt::format("{} of the {} rows of {} cannot be used: {}", listing_.lost, rows,
                      table_.file, losses_.empty() ? "none has a label" : some_of(losses_, 3)));
    }
    if (!losses_.empty()) warn(some_of(losses_));
    listing_.origins = {{root}};
    auto split = by_split_.begin();
    if (request_.labelled) {
      add_labelled(listing_, std::move(split->second));
      warn_of_single_labels(listing_);
    } else {
      for (const auto& file : split->second) listing_.add(file.path, 0);
    }
    if (++split != by_split_.end()) {
      Listing validation{.origins = {{root}}};
      const auto name = rows_by_file_.at(split->second[0].path)->cell(splits_.value_or(0));
      add_labelled(validation, std::move(split++->second));
      set_validation(listing_, validation, fmt::format("the rows marked '{}'", name));
    }
    for (; split != by_split_.end(); ++split) {
      warn(counted(split->second.size(), "row") + " of a further split");
    }
    if (!repeats_.empty()) warn("the repeated lines " + some_of(repeats_, 5));
    if (request_.labelled) {
      listing_.kind = as_text("a table, with labels in " + table_.describe(labels_));
    }
    return std::move(listing_);
  }

 private:
  /// Kaggle's list for ImageNet has boxes after the class.
  [[nodiscard]] std::string label_of(const CsvRow& row) const {
    if (!request_.labelled) return "none";
    const auto cell = row.cell(labels_);
    const auto first_word = cell.substr(0, cell.find(' '));
    return !known_.contains(cell) && known_.contains(first_word) && has_boxes_ ? first_word : cell;
  }

  void lose(const CsvRow& row, const std::string& why) {
    losses_.push_back(fmt::format("line {}, as {}", row.line, why));
  }

  void warn(const std::string& what) {
    listing_.warnings.push_back(as_text(fmt::format("not used, in {}: {}", table_.file, what)));
  }

  const LabelTable& table_;
  const TableRequest& request_;
  std::optional<std::size_t> splits_;
  std::size_t labels_ = 0;
  bool has_boxes_ = std::ranges::count(table_.header.cells, "PredictionString") > 0;
  std::set<std::string> known_;
  std::map<int, std::vector<LabelledFile>> by_split_;
  std::unordered_map<std::string, const CsvRow*> rows_by_file_;
  FileNames losses_, repeats_;
  Listing listing_;
};

Listing list_rows(const LabelTable& table, const FileNames& files, const std::string& root,
                  const TableRequest& request) {
  RowCollector collector(table, request);
  for (std::size_t i = 0; i < files.size(); ++i) collector.add(table.rows[i], files[i]);
  return collector.finish(root);
}

Listing list_by_search(const std::string& text, const std::string& root, const FileNames& images,
                       const TableRequest& request) {
  const FileFinder finder(images);
  const auto table = find_label_table(request.file, text, [&](const std::string& cell) {
    const auto found = finder.matches(cell);
    return found.empty() ? "" : found[0];
  });
  if (table) return list_rows(*table, search_for_rows(*table, finder), root, request);
  const bool may_be_other = fs::path(request.file).extension() == ".txt";
  throw std::invalid_argument(fmt::format(
      "{} {}has no rows that name images in {}", request.file,
      may_be_other ? "is not an IDX file or a CIFAR batch, and " : "", root.empty() ? "./" : root));
}

}  // namespace

bool has_table_ending(const fs::path& file) {
  return std::ranges::count(words(".csv .tsv .txt .xlsx .xls .ods"), lower_case(file.extension())) >
         0;
}

Listing list_table(const TableRequest& request) {
  const auto text = text_of_table(request.file);
  const auto root = fs::path(request.file).parent_path() / "";
  const auto table = find_label_table(request.file, text, [&](const std::string& cell) {
    request.progress();
    const auto path = path_in_cell(cell);
    if (!has_image_ending(path)) return std::string();
    std::error_code error;
    return request.assumed.contains(path) || fs::exists(root / path, error) ? path : "";
  });
  if (table) {
    FileNames files;
    for (const auto& row : table->rows) {
      const auto path = path_in_cell(row.cell(table->files));
      const bool is_file =
          has_image_ending(path) || type_of_file(root / path) == fs::file_type::regular;
      files.push_back(is_file ? path : "");
    }
    return list_rows(*table, files, root, request);
  }
  const auto top = root.empty() ? fs::path("./") : root;
  std::set<std::string> images = request.assumed;
  for (const auto& image : images_under(top, request.progress)) {
    images.insert(image.substr(top.native().size()));
  }
  return list_by_search(text, root, {images.begin(), images.end()}, request);
}

Listing list_table_of(const std::string& file, const std::string& root, const FileNames& images,
                      const std::vector<std::string>& known) {
  const auto text = text_of_table(file);
  const auto labels = words(text);
  const std::set<std::string> classes(known.begin(), known.end());
  const auto is_label = [&](auto& word) { return classes.contains(word) || to_count(word); };
  if (labels.size() != images.size() || !std::ranges::all_of(labels, is_label)) {
    return list_by_search(text, root, images, {.file = file, .known = known});
  }
  std::vector<LabelledFile> files;
  for (const auto& image : images) files.push_back({image, labels[files.size()]});
  // Without leading zeros, 10.jpg sorts before 2.jpg, and the list may follow either order.
  if (std::ranges::any_of(images, [&](auto& image) { return image.size() != images[0].size(); })) {
    throw std::invalid_argument(fmt::format(
        "{} names no files, and their order is in doubt. Put each file's name before its label",
        file));
  }
  Listing listing{.origins = {{root}}};
  add_labelled(listing, std::move(files));
  return listing;
}

}  // namespace yoke::trainer
