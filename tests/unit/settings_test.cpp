#include "trainer/cli/settings.hpp"

#include <cmath>

#include "base/text.hpp"
#include "tests/unit/catch.hpp"
#include "trainer/cli/resume.hpp"
#include "trainer/models/model.hpp"
#include "trainer/report/csv.hpp"

using namespace yoke;
using namespace yoke::trainer;

namespace {

const Recipe recipe{
    .batch_per_gpu = 128, .safe_batch = 2048, .reference_batch = 128, .sgd_learning_rate = 0.02};

/// Returns a probe of a device that holds `most` samples, and gets no faster past `saturated`.
BatchProbe device(std::int64_t most, std::int64_t saturated = 1 << 20) {
  return [=](std::int64_t samples, bool) {
    return samples > most ? std::nullopt
                          : std::optional(1e-3 * static_cast<double>(std::max(samples, saturated)));
  };
}

Options options_of(const std::string& line) { return interpret(read_flags(words(line))); }

Settings resolve(const std::string& line, int ranks, const BatchProbe& probe = device(1 << 20),
                 std::int64_t samples = 60000) {
  const auto options = options_of(line);
  auto settings = basic_settings(options, recipe);
  settings.global_batch = choose_global_batch(options, recipe, ranks, samples, probe).global;
  settings.micro_batch =
      choose_micro_batch(options, share(settings.global_batch, 0, ranks).count, {}, probe);
  choose_learning_rate(settings, options, recipe, samples);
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

TEST_CASE("the learning rate is not scaled for a batch that is larger than the data") {
  const auto [line, peak] = GENERATE(table<const char*, double>({
      {"", 0.04},
      {"--optimizer adam", 0.001 * std::sqrt(2)},
      {"--batch-per-gpu 128 --lr 0.1", 0.2},
      {"--global-batch 5000 --lr 0.1", 0.1},
  }));
  const auto settings = resolve(line, 8, device(1 << 20), 256);
  CHECK(settings.global_batch == 256);
  CHECK(settings.schedule.peak == Approx(peak));
}

TEST_CASE("few steps, and batch norm over few samples, get a warning with a cure that applies") {
  CHECK(!warning_of_few_steps(resolve("--epochs 5 --global-batch 10", 1), 91));
  CHECK_THAT(warning_of_few_steps(resolve("--epochs 5 --global-batch 10", 1), 90).value_or(""),
             contains("only 45 training steps"));
  const auto warning = [](const char* line, int ranks) {
    return warning_of_small_batch_norm(resolve(line, ranks), ranks).value_or("");
  };
  CHECK(warning("--batch-per-gpu 8", 4).empty());
  CHECK(warning("--batch-per-gpu 2 --sync-bn", 4).empty());
  CHECK_THAT(warning("--global-batch 31", 4), contains("7 samples") && contains("--sync-bn"));
  CHECK_THAT(warning("--batch-per-gpu 2", 1), contains("2 samples") && !contains("--sync-bn"));
  CHECK_THAT(warning("--micro-batch 4", 4), contains("4 samples") && contains("--micro-batch"));
}

TEST_CASE("a resume compares flags by value") {
  RunState stored;
  stored.flags =
      read_flags(words("--val-fraction 0.1 --lr 0.01 --augment crop,flip --sync-bn "
                       "--data d/e --seed 7 --optimizer sgd --clip 0"));
  const auto changes = [&](const char* line) {
    return resume_flags(stored, read_flags(words(line)), "run").changes;
  };
  CHECK(changes("--val-fraction .10 --lr 1e-2 --augment Flip,crop --sync-bn=yes --data ./d//e/ "
                "--seed 007 --optimizer SGD --clip 0.0")
            .empty());
  CHECK(changes("--lr 0.011 --augment crop --sync-bn=no --data D/e --clip 1").size() == 5);
  CHECK_THROWS_WITH(changes("--val-fraction 0.11"), contains("--val-fraction 0.1,"));
  CHECK_THROWS_WITH(changes("--init weights"), contains("no --init"));
}

TEST_CASE("the warm-up grows with the scaling, from the unscaled learning rate") {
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
  for (const char* text :
       {"batch-per-gpu = 64\ndata = /My Data/#1\nsync-bn\n",
        "\xEF\xBB\xBF"
        "BATCH_PER_GPU=64\r\n\r\nData=\"/My Data/#1\"\r\nSync-BN = true",
        "# mine\r--batch-per-gpu 64  # fits\r  data: /My Data/#1\r--sync-bn\r"}) {
    CHECK(parse_config(text, "f") == expected);
  }
  CHECK_THROWS_WITH(parse_config("lr = 1\nepoch = 2", "f"),
                    contains("f, line 2: unknown setting 'epoch'"));
  CHECK_THROWS_WITH(parse_config("lr = 1\nLR = 2", "f"), contains("twice"));
}

TEST_CASE("names stay text in a spreadsheet") {
  for (const std::string name : {"cat", "7", "a,b", "2 cats", "photos/1.jpg", "марка"}) {
    CHECK(csv_text(name) == '"' + name + '"');
  }
  for (const std::string name :
       {"=1+1", "+x", "-x", "@x", "007", "1e5", "3-4", "1/2", "TRUE", "MARCH1", "1.50"}) {
    CHECK(csv_text(name) == "\"'" + name + '"');
  }
  CHECK(csv_text("a\"b") == "\"a\"\"b\"");
}
