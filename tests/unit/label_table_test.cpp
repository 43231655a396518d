// Tables of files and labels as people save them, and patterns of shards.

#include "base/text.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"
#include "trainer/data/source.hpp"
#include "trainer/data/table_listing.hpp"

namespace yoke::trainer {
namespace {

Listing listing_of_table(const std::string& text) {
  const Scratch scratch;
  for (const auto& name : words("train/1.jpg train/2.png train/3.jpg test/1.jpg masks/m1.png "
                                "masks/m2.png masks/m3.png")) {
    scratch.write(name, "");
  }
  scratch.write("labels.csv", text);
  return list_table({scratch.path() / "labels.csv"});
}

std::string samples_of_table(const std::string& text) {
  const auto listing = listing_of_table(text);
  std::string samples;
  auto label = listing.labels.begin();
  for (const auto& path : split(listing.paths, '\0')) {
    if (!path.empty()) samples += path + '=' + listing.classes.at(*label++) + ' ';
  }
  return samples;
}

}  // namespace

TEST_CASE("a table of labels reads alike however it was saved") {
  const std::string text =
      GENERATE("file,label\ntrain/1.jpg,cat\ntrain/2.png,dog\ntrain/3.jpg,cat\n",
               "\xEF\xBB\xBFLabel;File Name\r\n cat "
               ";\"./train/1.jpg\"\r\n;\r\ndog;train\\2.png\r\ncat;train/3.jpg",
               "train/3.jpg cat\ntrain/1.jpg  cat\ntrain/2.png dog\n",
               "sep=;\nMy pets;;\n\nBild;Tier;\n1;cat;\n2;dog;\n3;cat;\n",
               ",id,width,species\n0,1.jpg,9,cat\n1,2.png,9,dog\n2,3.jpg,8,cat\n",
               "\"\",\"id\",\"y\"\n\"1\",3,\"cat\"\n\"2\",1,\"cat\"\n\"3\",2,\"dog\"\n",
               "id\tpath\tclass\n1\tC:\\pets\\train\\1.jpg\tcat\n2\tC:\\pets\\train\\2."
               "png\tdog\n3\t/x/train/3.jpg\tcat",
               ",label\n1.jpg,cat\n2.png,dog\n3.jpg,cat",
               "id,label\n1,cat\n2,dog\nid,label\n3,cat\n1,cat\n");
  INFO(text);
  CHECK(samples_of_table(text) == "train/1.jpg=cat train/3.jpg=cat train/2.png=dog ");
}

TEST_CASE("numbers are classes in the order of their values, even if files have their names") {
  CHECK(samples_of_table("id,target\n1,10\n2,2\n3,1\n") ==
        "train/3.jpg=1 train/2.png=2 train/1.jpg=10 ");
}

TEST_CASE("rows that are left out, and labels that may be slips, are named") {
  const auto warnings = [](const std::string& text) {
    return join(listing_of_table(text).warnings, "\n");
  };
  CHECK_THAT(warnings("id,label\n9,cat\n1,cat\n2,dog\n3,dog"),
             contains("line 2, as there is no image '9'"));
  CHECK_THAT(warnings("9,cat\n1,cat\n2,dog\n3,dog"), contains("line 1, as there is no image '9'"));
  CHECK_THAT(warnings("id,label\n1,cat\n2,dog\n3,"), contains("line 4, as it has no label"));
  CHECK_THAT(warnings("id,label\n1,cat\n2,dog\n3,Cat"), contains("'Cat' and 'cat'"));
}

TEST_CASE("a table with two readings, or none, is refused by name") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"id,label,class\n1,0,cat\n2,1,dog", "any of 'label' (column 2), 'class' (column 3)"},
      {"id,rust,scab\n1,0,1\n2,1,0", "any of 'rust' (column 2), 'scab' (column 3)"},
      {"image,mask,label\n1.jpg,m1.png,a\n2.png,m2.png,b", "'image' (column 1), 'mask' (column 2)"},
      {"id,label\n1,cat\n2,dog\n1,dog", "lines 2 and 4: train/1.jpg has two labels"},
      {"id,label\n1,tench, Tinca\n2,dog", "line 2: it has more cells than the header"},
      {"id\n1\n2", "no column of labels"},
      {"id,label\n7,cat\n8,dog", "has no rows that name images"},
      {"id,label\n1,cat\n7,dog\n8,dog", "2 of the 3 rows"},
      {"PK\x03\x04", "save the table as CSV"},
  }));
  INFO(text);
  CHECK_THROWS_WITH(listing_of_table(text), contains(message));
}

TEST_CASE("patterns of shards expand as WebDataset's do") {
  CHECK(expand_braces("a/{08..10}.tar") == words("a/08.tar a/09.tar a/10.tar"));
  CHECK(expand_braces("{train,val}-{9..10}") == words("train-9 train-10 val-9 val-10"));
  CHECK(expand_braces("no{pattern") == words("no{pattern"));
  CHECK_THROWS_WITH(expand_braces("{0..9999}{0..9999}"), contains("over a million"));
}

}  // namespace yoke::trainer
