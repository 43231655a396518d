#include <numeric>

#include "base/text.hpp"
#include "runtime/comm/staleness_bound.hpp"
#include "tests/unit/catch.hpp"
#include "trainer/cli/parallelism.hpp"
#include "trainer/drivers/bucket_tuner.hpp"
#include "trainer/pipeline/neighbours.hpp"
#include "trainer/pipeline/partition.hpp"

using namespace yoke;
using namespace yoke::trainer;

TEST_CASE("a combination that is not supported is refused by name") {
  const auto [line, first, second] = GENERATE(table<const char*, const char*, const char*>({
      {"--strategy async --reduce adasum", "--strategy async", "--reduce adasum"},
      {"--strategy async --compress bf16", "--strategy async", "--compress bf16"},
      {"--strategy async --cuda-graph on", "--strategy async", "--cuda-graph on"},
      {"--strategy local --pipeline 2", "--strategy local", "--pipeline"},
      {"--strategy local --sync-bn", "--strategy local", "--sync-bn"},
      {"--strategy local --ema 0.9", "--strategy local", "--ema"},
      {"--reduce adasum --balance", "--reduce adasum", "--balance"},
      {"--reduce adasum --bucket-size auto", "--reduce adasum", "--bucket-size"},
      {"--pipeline 2 --precision fp16", "--pipeline", "--precision fp16"},
      {"--pipeline 2 --batch-per-gpu auto", "--pipeline", "--batch-per-gpu auto"},
      {"--pipeline 3", "multiple of 3 ranks", "has 4"},
      {"--sync-every 4", "--sync-every", "--strategy local"},
      {"--strategy local --max-staleness 4", "--max-staleness", "--strategy async"},
  }));
  const auto options = interpret(read_flags(words(line)));
  CHECK_THROWS_WITH(check_parallelism(options, 4), contains(first) && contains(second));
}

TEST_CASE("no worker gets further ahead than the bound, and one can always go on") {
  const int limit = GENERATE(1, 3);
  constexpr int workers = 4;
  comm::StalenessBound bound(workers, limit);
  Random random({static_cast<std::uint64_t>(limit)});
  std::vector<bool> busy(workers);
  // This has, for each busy worker, the batches that each other one has begun since.
  std::vector begun_since(workers, std::vector<int>(workers));
  int longest_lead = 0;
  for (int event = 0; event < 5000; ++event) {
    // Worker 0 is slow.
    const int worker = event % 40 == 0 ? 0 : 1 + static_cast<int>(random.below(workers - 1));
    if (busy[worker]) {
      bound.finish(worker);
      busy[worker] = false;
    } else if (bound.may_begin(worker)) {
      for (int other = 0; other < workers; ++other) {
        if (busy[other]) longest_lead = std::max(longest_lead, ++begun_since[other][worker]);
      }
      bound.begin(worker);
      busy[worker] = true;
      begun_since[worker].assign(workers, 0);
    } else {
      REQUIRE(std::ranges::count(busy, true) > 0);
    }
  }
  CHECK(longest_lead == limit);
}

TEST_CASE("a pipeline's cuts are the best of all that fit") {
  Random random({7});
  int impossible = 0;
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<pipeline::OperationCost> operations(8);
    for (auto& each : operations) {
      const double weights = random.uniform(0, 10);
      each = {random.uniform(0, 1), weights, weights, random.uniform(0, 3), random.uniform(0, 1),
              random.below(4) > 0};
    }
    const pipeline::Budget budget{3, 4, 2, random.uniform(60, 160)};
    const auto slowest = [&](const pipeline::Cuts& cuts) -> double {
      const auto costs = pipeline::costs_of_stages(operations, budget, cuts);
      return costs ? std::ranges::max(*costs, {}, &pipeline::StageCost::seconds).seconds : INFINITY;
    };
    double best = INFINITY;
    for (int first = 1; first < 8; ++first) {
      for (int second = first + 1; second < 8; ++second)
        best = std::min(best, slowest({first, second}));
    }
    const auto cuts = pipeline::find_cuts(operations, budget);
    REQUIRE(slowest(cuts.value_or(pipeline::Cuts())) == best);
    if (!cuts) ++impossible;
  }
  CHECK((impossible > 20 && impossible < 180));
}

TEST_CASE("a pipeline's stages are on neighbouring GPUs, however the ranks are numbered") {
  const auto on = [](int node, const char* gpu) { return Member{node, "", gpu, {}, {}}; };
  const std::vector members{on(0, "0000:86:00.0"), on(1, "0000:06:00.0"), on(0, "0000:06:00.0"),
                            on(1, "0000:07:00.0"), on(0, "0000:87:00.0"), on(0, "0000:07:00.0")};
  CHECK(pipeline::ranks_by_place(members) == std::vector{2, 5, 0, 4, 1, 3});
}

TEST_CASE("the tuner takes the fastest size of bucket, if that is clearly faster") {
  const auto [gain, expected] = GENERATE(table<double, int>({{0.5, 1 << 20}, {0.01, 2 << 20}}));
  BucketTuner tuner(2 << 20, 8 << 20);
  for (int step = 0; !tuner.is_done(); ++step) {
    double seconds = tuner.bytes() == 1 << 20 ? 1 - gain : 1;
    if (step % 7 == 0) seconds += 100;  // This is noise.
    const auto median = tuner.add({{Phase::compute, 0, seconds}, {Phase::update, 0, 0}});
    if (median) tuner.advance(*median);
  }
  CHECK(tuner.bytes() == expected);
}
