#include "trainer/settings.hpp"

#include <cmath>

#include "tests/unit/catch.hpp"
#include "topology/text.hpp"
#include "trainer/models/model.hpp"
#include "trainer/run/csv.hpp"

using namespace yoke;
using namespace yoke::trainer;

namespace {

const Recipe recipe{.batch_per_gpu = 128, .safe_batch = 2048, .rate_batch = 128, .sgd_rate = 0.02};

/// A device that holds `most` samples, and gets no faster past `saturated`.
Rehearsal device(std::int64_t most, std::int64_t saturated = 1 << 20) {
  return [=](std::int64_t samples, bool) {
    return samples > most ? std::nullopt : std::optional(1e-3 * static_cast<double>(std::max(samples, saturated)));
  };
}

Options options_of(const std::string& line) { return interpret(read_flags(words(line))); }

Settings resolve(const std::string& line, int ranks, const Rehearsal& rehearse = device(1 << 20)) {
  const auto options = options_of(line);
  auto settings = basic_settings(options, recipe);
  settings.global_batch = choose_global_batch(options, recipe, ranks, 60000, rehearse).global;
  settings.micro_batch = choose_micro_batch(options, share(settings.global_batch, 0, ranks).count, {}, rehearse);
  choose_rate(settings, options, recipe, 60000);
  return settings;
}

}  // namespace

TEST_CASE("a command that was tuned on one GPU keeps its meaning on four") {
  const auto [line, global, peak] = GENERATE(table<const char*, int, double>({
      {"", 512, 0.08},
      {"--batch-per-gpu 64", 256, 0.04},
      {"--batch-per-gpu 64 --lr 0.1", 256, 0.4},
      {"--batch-per-gpu 512 --lr 0.1 --lr-batch 256", 2048, 0.8},
      {"--global-batch 256 --lr 0.1", 256, 0.1},
      {"--batch-per-gpu auto --lr 0.1", 1024, 0.8},
      {"--optimizer adam", 512, 0.002},
      {"--lr-scaling none", 512, 0.02},
  }));
  const auto settings = resolve(line, 4, device(1 << 20, 256));
  CHECK(settings.global_batch == global);
  CHECK(settings.schedule.peak == Approx(peak));
}

TEST_CASE("the batch stays under the recipe's limit, and within memory") {
  CHECK(resolve("", 64).global_batch == 2048);
  CHECK(resolve("--batch-per-gpu auto", 8).global_batch == 2048);
  CHECK(resolve("--batch-per-gpu auto", 1, device(100)).global_batch == 64);
  CHECK(resolve("--batch-per-gpu auto", 1, device(3)).global_batch == 2);
  CHECK(resolve("--global-batch 1000", 3, device(100)).micro_batch == 84);
  CHECK_THROWS_WITH(resolve("--batch-per-gpu 512", 2, device(100)), contains("64 fits"));
  CHECK_THROWS_WITH(resolve("--global-batch 512 --sync-bn", 2, device(100)), contains("--sync-bn"));
  CHECK_THROWS_WITH(resolve("--micro-batch 8 --sync-bn", 2), contains("--sync-bn"));
  CHECK_THROWS_WITH(resolve("", 1, device(0)), contains("single sample"));
}

TEST_CASE("the warm-up grows with the scaling, from the unscaled rate") {
  CHECK(resolve("", 1).schedule.warmup_samples == 0);
  const auto schedule = resolve("", 4).schedule;
  CHECK(schedule.warmup_samples == 60000);
  CHECK(resolve("", 16).schedule.warmup_samples == 120000);
  CHECK(schedule.rate_after(0) == Approx(0.02));
  CHECK(schedule.rate_after(30000) == Approx(0.05));
  CHECK(schedule.rate_after(330000) == Approx(0.04));
  CHECK(schedule.rate_after(600000) == Approx(0).margin(1e-12));
  CHECK(resolve("--schedule step", 1).schedule.rate_after(450000) == Approx(0.0002));
}

TEST_CASE("stored runs rely on these very random numbers") {
  CHECK(shuffled(8, Random({1, 2})) == std::vector<std::int64_t>{2, 0, 3, 6, 5, 1, 4, 7});
}

TEST_CASE("a bad flag is named with what it takes") {
  CHECK_THROWS_WITH(options_of("--epoch 3"), contains("did you mean --epochs"));
  CHECK_THROWS_WITH(options_of("--lr 0,1"), contains("not '0,1'"));
  CHECK_THROWS_WITH(options_of("--lr nan"), contains("--lr takes"));
  CHECK_THROWS_WITH(options_of("--epochs -1"), contains("--epochs"));
  CHECK_THROWS_WITH(options_of("--out --sync-bn x"), contains("--out needs a value"));
  CHECK_THROWS_WITH(options_of("--precision int8"), contains("auto, fp32, bf16, fp16"));
  CHECK_THROWS_WITH(options_of("--gpu-memory-limit lots"), contains("such as 512M"));
  CHECK_THROWS_WITH(options_of("--global-batch 8 --batch-per-gpu 8"), contains("not both"));
  CHECK_THROWS_WITH(find_model("vgg"), contains("resnet18"));
  CHECK(options_of("--gpu-memory-limit 1.5GiB").memory_limit == 3 << 29);
  CHECK(options_of("--checkpoint-every 2m").pace.checkpoint_period.count() == 120);
  CHECK(!options_of("--sync-bn=false").sync_bn);
}

TEST_CASE("a config file reads the same however it was saved") {
  const Flags expected{{"batch-per-gpu", "64"}, {"data", "/My Data/#1"}, {"sync-bn", "true"}};
  for (const char* text : {"batch-per-gpu = 64\ndata = /My Data/#1\nsync-bn\n",
                           "\xEF\xBB\xBF"
                           "BATCH_PER_GPU=64\r\n\r\nData=\"/My Data/#1\"\r\nSync-BN = true",
                           "# mine\r--batch-per-gpu 64  # fits\r  data: /My Data/#1\r--sync-bn\r"}) {
    CHECK(parse_config(text, "f") == expected);
  }
  CHECK_THROWS_WITH(parse_config("lr = 1\nepoch = 2", "f"), contains("f, line 2: unknown setting 'epoch'"));
  CHECK_THROWS_WITH(parse_config("lr = 1\nLR = 2", "f"), contains("twice"));
}

TEST_CASE("names stay text in a spreadsheet") {
  for (const std::string name : {"cat", "7", "a,b", "2 cats", "photos/1.jpg", "марка"}) {
    CHECK(csv_text(name) == '"' + name + '"');
  }
  for (const std::string name : {"=1+1", "+x", "-x", "@x", "007", "1e5", "3-4", "1/2", "TRUE", "MARCH1", "1.50"}) {
    CHECK(csv_text(name) == "\"'" + name + '"');
  }
  CHECK(csv_text("a\"b") == "\"a\"\"b\"");
}

TEST_CASE("sepcnn has the shapes that its description gives") {
  Graph graph({1, 28, 28});
  find_model("sepcnn").build(graph, 10);
  CHECK(std::count_if(graph.layers().begin(), graph.layers().end(),
                      [](auto& layer) { return layer.kind == Layer::Kind::selu; }) == 7);
  Graph tiny({1, 4, 4});
  CHECK_THROWS_WITH(find_model("sepcnn").build(tiny, 10), contains("4x4 are too small"));
}
