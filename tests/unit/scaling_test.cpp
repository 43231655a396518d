// These test the arithmetic behind yoke scale.

#include <cmath>

#include "tests/unit/catch.hpp"
#include "tools/scale/spreadsheet.hpp"

using namespace yoke;
using namespace yoke::tools;
using namespace std::string_literals;

namespace {

/// A step computes for 100 ms on 128 samples, and its all-reduce has rounds of 4 ms.
Measurement made_up(int gpus, double batch_limit) {
  const double batch = std::min(128.0 * gpus, batch_limit);
  return {gpus, 1e7 / batch * (0.1 * batch / gpus / 128 + 0.004 * std::log2(gpus)) / 3600, batch};
}

}  // namespace

TEST_CASE("the model predicts counts that it has not seen") {
  for (const double limit : {128.0, 1024.0, 1e9}) {
    const auto result = study(
        {made_up(8, limit), made_up(1, limit), made_up(2, limit), made_up(4, limit)}, limit, 0.75);
    CHECK(std::abs(*result.hours_if_left_out / made_up(8, limit).hours - 1) < 0.02);
    CHECK((result.counts.back().predicted && result.counts.back().gpus == 32));
    CHECK(std::abs(result.counts.back().hours / made_up(32, limit).hours - 1) < 0.02);
  }
}

TEST_CASE("the recommendation is the largest measured count that is efficient enough") {
  CHECK(study({{1, 10}, {2, 8}, {4, 3}}, {}, 0.75).recommended == 4);
  CHECK(study({{2, 10}, {4, 10}, {8, 12}}, {}, 0.75).recommended == 2);
  CHECK(study({{1, 3}, {4, 1}}, {}, 0.75).recommended == 4);
  CHECK(study({{3, 1}}, {}, 0.75).counts.size() == 1);
}

TEST_CASE("a table of hours, as spreadsheets save it") {
  for (const auto& text : {"gpus,hours\n1,53\n8,13.5\n"s, "1,53\n8,13.5"s,
                           "\xEF\xBB\xBFGPUs;Hours\r\n1;53\r\n8;13,5\r\n;\r\n"s,
                           "sep=;\nGPU hours, by count\n\nrun;Wall time (h);# GPUs;GPU-hours\n"
                           "a;53 h;1;53\n\"b;\n\"\"c\"\"\";13:30;8;108\n"s,
                           "\"gpus\",\"hours\"\r\"1.0\",\"2-05:00:00\"\r\"8\",\"13,5\"\r"s,
                           "gpus hours\n8  13\n1  53\n8  14\n"s,
                           "\xFF\xFE"
                           "1\0\t\0005\0003\0\n\0008\0\t\0001\0003\0.\0005\0"s}) {
    INFO(text);
    const auto rows = parse_spreadsheet(text, "f").measured;
    REQUIRE(rows.size() == 2);
    CHECK((rows[0].gpus == 1 && rows[0].hours == 53 && rows[1].gpus == 8 && rows[1].hours == 13.5));
  }
  for (const auto& [row, why] : {std::pair{"2,", "line 3: hours is ''"},
                                 {"2.5,3", "gpus is '2.5'"},
                                 {"#N/A,3", "'#n/a'"},
                                 {"2,-1", "'-1'"},
                                 {"2,13,5", "more cells"},
                                 {"2,\"1,234\"", "thousands"},
                                 {"1,50", "two numbers"}}) {
    CHECK_THROWS_WITH(parse_spreadsheet("gpus,hours\n1,53\n"s + row, "f"), contains(why));
  }
  CHECK_THROWS_WITH(parse_spreadsheet("gpus,minutes\n1,53\n2,30", "f"), contains("gpus and hours"));
}
