// Which folders are splits, which are classes, and how many bad files each may have.

#include <ctime>

#include "base/text.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"
#include "trainer/data/bad_file_limit.hpp"
#include "trainer/data/folder_listing.hpp"
#include "trainer/data/names.hpp"
#include "trainer/tasks/scoring_data.hpp"

namespace yoke::trainer {
namespace {

/// Lists a tree that has an image in each of the `folders`, where "*" stands for cat and dog. A
/// folder that ends with a slash stays empty.
Listing listing_of_folders(const std::string& folders) {
  const Scratch scratch;
  for (const auto& folder : words(folders)) {
    if (folder.ends_with('/')) {
      std::filesystem::create_directories(scratch.path() / "d" / folder);
    } else if (folder.ends_with('*')) {
      for (const char* name : {"cat", "dog"}) {
        scratch.write("d/" + folder.substr(0, folder.size() - 1) + name + "/0.png", "");
      }
    } else {
      scratch.write("d/" + folder + "/0.png", "");
    }
  }
  return list_as_before({{scratch.path() / "d"}}, {}, {}, [] {});
}

}  // namespace

TEST_CASE("splits are recognised as people name them") {
  const auto [folders, train, validation] = GENERATE(table<std::string, std::string, std::string>({
      {"train/* val/*", "train/", "val/"},
      {"seg_train/* seg_test/*", "seg_train/", "seg_test/"},
      {"seg_train/seg_train/* seg_test/seg_test/*", "seg_train/seg_train/", "seg_test/seg_test/"},
      {"training_set/training_set/* test_set/*", "training_set/training_set/", "test_set/"},
      {"Training/* Testing/*", "Training/", "Testing/"},
      {"TrainData/* ValidationData/*", "TrainData/", "ValidationData/"},
      {"trainset/* testset/*", "trainset/", "testset/"},
      {"train2017/* val2017/*", "train2017/", "val2017/"},
      {"pets-train/* holdout/*", "pets-train/", "holdout/"},
      {"train/* dev/*", "train/", "dev/"},
      {"train/* eval/*", "train/", "eval/"},
      {"seg_test/*", "seg_test/", ""},
      {"*", "", ""},
  }));
  INFO(folders);
  const auto listing = listing_of_folders(folders);
  CHECK(listing.classes == FileNames{"cat", "dog"});
  CHECK(listing.train_folder == train);
  CHECK(listing.validation_folder == validation);
  CHECK(listing.labels.size() == (validation.empty() ? 2U : 4U));
  CHECK(listing.warnings.empty());
}

TEST_CASE("classes may have the words of splits in their names") {
  const auto listing = listing_of_folders("bullet_train/japan test_tube train bus valley");
  CHECK(listing.classes == FileNames{"bullet_train", "bus", "test_tube", "train", "valley"});
  CHECK(listing.warnings.empty());
}

TEST_CASE("what is not used, or could be read otherwise, is named") {
  const auto [folders, validation, warning] =
      GENERATE(table<std::string, std::string, std::string>({
          {"train/* val", "", "lack of class folders with images: .*/d/val/"},
          {"train/* val/", "", "lack of class folders with images: .*/d/val/"},
          {"train/* test/test", "", "lack of class folders with images: .*/d/test/"},
          {"train/* val test/*", "test/", "nor the validation set: .*/d/val/"},
          {"train/* dev/* test/*", "dev/", "nor the validation set: .*/d/test/"},
          {"train/* train_extra/* val/* docs/", "val/", ": .*/d/docs/, .*/d/train_extra/"},
          {"seg_train/* seg_test/* seg_pred/seg_pred", "seg_test/", ": .*/d/seg_pred/"},
          {"train/* train/fox/ val/* val/owl/", "val/", "images: .*/train/fox/, .*/val/owl/"},
          {"train/* val/* val", "val/", "no class folder of .*/d/val/: 0.png"},
          {"* .", "", "no class folder of .*/d/: 0.png"},
          {"* test", "", "named like splits: .*/d/test/.*"},
          {"fold1/* fold2/*", "", "each holds the same ones: cat, dog.*"},
          {"cat/train cat/val dog/train dog/val", "", "named like splits: .*/d/cat/, .*/d/dog/.*"},
      }));
  INFO(folders);
  const auto listing = listing_of_folders(folders);
  CHECK(listing.validation_folder == validation);
  REQUIRE(listing.warnings.size() == 1);
  CHECK_THAT(listing.warnings.front(), Catch::Matchers::Matches(".*" + warning));
}

TEST_CASE("a layout with no clear reading is refused") {
  const auto [folders, cure] = GENERATE(table<std::string, std::string>({
      {"train test", "Sort the images into"},
      {"train/train test/test", "Sort the images into"},
      {"train val/*", "Sort the images into"},
      {"* val/*", "Put the classes to train on in"},
      {"val/* test/*", "Put the classes to train on in"},
      {"a_train/* b_train/* test/*", "Rename the one to use to 'train'"},
      {"train/* val_a/* val_b/*", "Rename the one to use to 'val'"},
      {"train/* val/images", "Give both the same class folders"},
  }));
  INFO(folders);
  CHECK_THROWS_WITH(listing_of_folders(folders), contains(cure));
}

TEST_CASE("runs of release 0.1 find their data as they read it") {
  // That release stored these fingerprints, for three images in each folder.
  const auto [folders, fingerprint, read_otherwise] =
      GENERATE(table<std::string, std::string, bool>({
          {"cat dog", "4488bbf7", false},
          {"train/cat train/dog val/cat val/dog", "16befaa8", false},
          {"train/cat train/dog dev/cat dev/dog test/cat test/dog", "6a71f620", true},
          {"seg_train/cat seg_train/dog seg_test/cat seg_test/dog", "b4a7edc1", true},
          {"train test", "7b17eec0", true},
      }));
  INFO(folders);
  const Scratch scratch;
  for (const auto& folder : words(folders)) {
    for (const char* name : {"/0.png", "/1.png", "/2.png"}) scratch.write(folder + name, "");
  }
  const HoldOut hold_out{0.1, 0};
  const auto listing = list_as_before({{scratch.path()}}, {fingerprint}, hold_out, [] {});
  const auto& labels = listing.labels;
  const auto split = split_samples(labels, listing.train, std::ssize(labels), hold_out);
  CHECK(fingerprint_of(listing.paths, labels, split.train) == fingerprint);
  CHECK(listing.warnings.empty() != read_otherwise);
}

TEST_CASE("the time to list and to match classes is not quadratic in their number") {
  const auto ticks_for = [](int classes) {
    const Scratch scratch;
    std::set<std::string> files;
    for (int i = 0; i < classes; ++i) {
      for (const char* split : {"train/", "val/"}) {
        files.insert(split + std::to_string(i) + "/0.png");
      }
    }
    const auto start = std::clock();
    ImageTree tree(scratch.path(), files, [] {});
    const auto listing = list_classes(tree, choose_layout(tree));
    Dataset data{.classes = listing.classes, .labels = listing.labels};
    fit_data(data, {.classes = {listing.classes.rbegin(), listing.classes.rend()}}, true);
    CHECK(data.labels.front() == classes - 1);
    CHECK(data.labels.back() == 0);
    return std::clock() - start;
  };
  // Twenty times the classes take about twenty times the CPU time, so this leaves room for noise.
  const auto few = ticks_for(2'000);
  CHECK(ticks_for(40'000) < 70 * few);
}

TEST_CASE("the limit on bad files holds for each split and each class") {
  // Each class has 500 training files. The first has 100 validation files, then 2, and then 1.
  Dataset data{.classes = {"a", "b", "c"}};
  for (const int label : {0, 1, 2}) data.labels.insert(data.labels.end(), 500, label);
  data.labels.insert(data.labels.end(), 100, 0);
  data.labels.insert(data.labels.end(), {1, 1, 2});
  auto split = split_samples(data.labels, 1500, 1603, {});
  data.train = split.train;
  data.eval = split.eval;
  const auto excess = [&](std::int64_t first, std::int64_t count) {
    BadSamples bad;
    while (std::ssize(bad) < count) bad[first++] = "damaged";
    return BadFileLimit(data).excess(bad);
  };
  CHECK(excess(500, 25).empty());
  CHECK_THAT(excess(500, 26), contains("26 of 500 training files of the class 'b' cannot"));
  CHECK_THAT(excess(0, 76), contains("76 of 1500 training files cannot"));
  CHECK_THAT(excess(0, 81), contains("81 of 1603 image files cannot"));
  CHECK(excess(1500, 5).empty());
  CHECK_THAT(excess(1500, 6), contains("6 of 103 validation files cannot"));
  CHECK_THAT(excess(1600, 2), contains("2 of 2 validation files of the class 'b' cannot"));
  CHECK(excess(1602, 1).empty());
  data.removed = {500};
  CHECK_THAT(excess(500, 26), contains("25 of 499 training files"));
}

TEST_CASE("a stored name leads back to its file") {
  for (const char* name : {"caf\xe9.png", "caf%C3%A9.png", "100%", "a%20b\xff", "caf%e9"}) {
    CHECK(from_text(as_text(name)) == name);
  }
}

}  // namespace yoke::trainer
