// These test the CSV reader, and which columns and rows yoke scale takes from a table.

#include "tools/scale/spreadsheet.hpp"

#include "base/csv.hpp"
#include "base/text.hpp"
#include "tests/unit/catch.hpp"

using namespace yoke;
using namespace yoke::tools;
using namespace std::string_literals;

namespace {

/// Returns each row as its line, a colon, and its cells between bars.
std::string shown_rows(const std::string& bytes, char separator = ',') {
  std::vector<std::string> rows;
  for (const auto& row : parse_csv(decode_text(bytes, "f"), separator)) {
    rows.push_back(std::to_string(row.line) + ':' + join(row.cells, "|"));
  }
  return join(rows, " ");
}

std::string notes_on(const std::string& text) {
  return join(parse_spreadsheet(text, "f").notes, "\n");
}

}  // namespace

TEST_CASE("CSV: quotes, line ends and encodings") {
  CHECK(shown_rows("").empty());
  CHECK(shown_rows("a,,b c,\r\n\r\n,\rd") == "1:a||b c| 3:| 4:d");
  CHECK(shown_rows("\"a,\"\"b\"\"\",\"c\r\nd\",\"\"\nC:\\e, \"f,\" ") ==
        "1:a,\"b\"|c\nd| 3:C:\\e|f,");
  CHECK(shown_rows("a\t\t\"b\"\tc,d", '\t') == "1:a||b|c,d");
  CHECK(shown_rows("5\" disk,\"a,b\" c") == "1:5\" disk|a,b c");
  CHECK(shown_rows("1,\"a\n2,\"b\n3,c") == "1:1|\"a 2:2|\"b 3:3|c");
  CHECK(shown_rows("\xEF\xBB\xBFvoilà,\xE9\x1A") == "1:voilà|\xE9");
  CHECK(shown_rows("\xFF\xFE\xE9\0,\0\x3D\xD8\x31\xDC"s) == "1:é|🐱");
  CHECK(shown_rows("\xFE\xFF\0\xE9\0,\xD8\x3D\xDC\x31"s) == "1:é|🐱");
  CHECK(shown_rows("PK,name") == "1:PK|name");
  CHECK_THROWS_WITH(shown_rows("PK\x03\x04"), contains("workbook"));
}

TEST_CASE("a table's columns are those of a whole run's GPUs and hours") {
  for (const auto* text : {
           "GPUs,Cost/hour,Duration (h)\n2,3,40\n8,12,11",
           "gpus,core-hours,GPU hours,queue hours,elapsed_hours\n2,9,80,1,40\n8,9,88,2,11",
           "GPU memory,GPU,NumGPUs,Time / hours\n80,A100,2,40\n80,A100,8,11",
           "GPUs/node,nodes,all GPUs,hours\n2,1,2,40\n4,2,8,11",
           "gpus_per_node,hours\n2,40\n8,11",
           "GPUs asked,GPUs used,h\n2,2,40\n8,8,11",
           "eval hours,hours,gpus,img/s\n1,40,2,5\n1,11,8,19",
           "gpus,hours,a,b\n2,40,gpu 1 was hot,an hour lost\n# 4,20\n8,11,,",
           "gpus,hours,note\n2,40,\"first\n8,11,second",
           "run,gpus,hours\na,2,40\nb,8,11\nSumme,10,51",
           "gpus\xC2\xA0hours\n2\xA0 40\n8 11",
           "|gpus|hours|\n|2|40|\n|8|11|",
       }) {
    INFO(text);
    const auto rows = parse_spreadsheet(text, "f").measured;
    REQUIRE(rows.size() == 2);
    CHECK((rows[0].gpus == 2 && rows[0].hours == 40 && rows[1].gpus == 8 && rows[1].hours == 11));
  }
}

TEST_CASE("a table with two readings, or none, is refused") {
  for (const auto& [text, why] : {
           std::pair{"gpus,hours,hours\n1,4,5\n2,3,4", "'hours' (column 2) or 'hours' (column 3)"},
           {"gpus,total gpus,hours\n1,1,5\n2,4,4", "choose one with --gpus-column"},
           {"gpus,img/s,val img/s\n1,1,5\n2,4,4", "choose one with --throughput-column"},
           {"gpus,price per hour\n1,2\n2,4", "no column is named as the hours"},
           {"gpus,images/s/GPU\n1,90\n2,80", "no column is named as the hours"},
           {"nodes,gpus per node,hours\n1,2,9\n2,4,3", "no column is named as the number of GPUs"},
           {"nodes,gpus,hours\n1,2,9\n8,4,3", "no column is named as the number of GPUs"},
           {"gpus,hours\n1,9\n2,5\n\ngpus,hours\n1,7\n2,6", "headers on lines 1 and 5"},
           {"gpus;img/s\n1;950\n2;1.850", "line 3: images/s is '1.850'"},
           {"gpus;img/s\n1;950\n2;1,850 img/s", "thousands"},
           {"gpus;img/s\n1;1,000.5\n2;1,850", "line 3: images/s is '1,850', which could be"},
           {"gpus;img/s\n1;1.000,5\n2;1.850", "line 3: images/s is '1.850', which could be"},
           {"gpus;img/s\n1;950\n2;1,850,5", "line 3: images/s is '1,850,5', not a number"},
           {"gpus,img/s\n1,950\n2,0", "line 3: images/s is '0'"},
       }) {
    INFO(text);
    CHECK_THROWS_WITH(parse_spreadsheet(text, "f"), contains(why));
  }
}

TEST_CASE("thousands marks that have one reading are read") {
  for (const auto& [cell, value] : {std::pair{"1,850.5", 1850.5},
                                    {"1.850,5 img/s", 1850.5},
                                    {"1 850,5", 1850.5},
                                    {"1'850.5", 1850.5},
                                    {"1\u00A0850", 1850},
                                    {"1,234,567", 1234567},
                                    {"1.234.567", 1234567}}) {
    INFO(cell);
    const auto rows = parse_spreadsheet("gpus;img/s\n1;950\n2;"s + cell, "f").measured;
    CHECK(rows.at(1).hours == 1e6 / value / 3600);
  }
}

TEST_CASE("the user chooses columns by name or number") {
  const auto* text = "Title\nKarten;Dauer;Tempo\n1;9;50\n4;3;125";
  CHECK(parse_spreadsheet(text, "f", {"karten", "Dauer"}).measured[1].hours == 3);
  CHECK(parse_spreadsheet(text, "f", {"1", "", "3"}).measured[1].hours == 1e6 / 125 / 3600);
  CHECK(parse_spreadsheet("9.5,1\n3,4", "f", {"2"}).measured[0].hours == 9.5);
  CHECK(parse_spreadsheet("1,50\n4,125", "f", {"", "", "2"}).of_throughput);
  const auto* plain = "gpus,hours\n1,9\n4,3";
  CHECK_THROWS_WITH(parse_spreadsheet(plain, "f", {"", "3"}), contains("has no column '3'"));
  CHECK_THROWS_WITH(parse_spreadsheet(plain, "f", {"", "gpus"}), contains("cannot be both"));
}

TEST_CASE("what was left out of a table, or averaged, is said") {
  CHECK(notes_on("1,9\n4,3\n4,3.1") ==
        "read 3 rows of f, on lines 1 to 3: GPUs from column 1, hours from column 2");
  CHECK_THAT(notes_on("gpus,hours,img/s\n1,9,5\n2,5,9"), contains("left out 'img/s'"));
  CHECK_THAT(notes_on("gpus,hours,eval (h)\n1,9,5\n2,5,9"), contains("left out 'eval (h)'"));
  CHECK_THAT(notes_on("gpus,hours\n1,9\n2,5\n1,90"), contains("lines 2 and 4 give 9 and 90"));
  CHECK_THAT(notes_on("a,gpus,img/s\n,1,5\n,2,10\nTotal,3,15"), contains("left out line 4"));
  CHECK_THAT(notes_on("gpus,img/s\n1,5\n2,10\n3,15"), contains("read 3 rows"));
}
