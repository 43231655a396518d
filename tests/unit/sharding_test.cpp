#include "runtime/training/sharding.hpp"

#include "tests/unit/catch.hpp"

namespace yoke::training {
namespace {

using Counts = std::vector<std::int64_t>;

/// Returns each rank's samples, having checked that the shards cover the batch in order.
Counts shards_of(const BatchSharding& sharding, std::int64_t batch) {
  Counts counts;
  std::int64_t next = 0;
  for (int rank = 0; rank < std::ssize(sharding.local_batches()); ++rank) {
    const auto [first, count] = sharding.shard(batch, rank);
    REQUIRE(first == next);
    next += counts.emplace_back(count);
  }
  REQUIRE(next == batch);
  return counts;
}

}  // namespace

TEST_CASE("a short batch is divided and weighed as the front's policy says") {
  const BatchSharding trainer(24, 3, trainer_policy);
  const BatchSharding library(24, 3, library_policy);
  CHECK(shards_of(trainer, 4) == Counts{2, 1, 1});
  CHECK(shards_of(library, 4) == Counts{2, 2, 0});
  CHECK(shards_of(library, 1) == Counts{1, 0, 0});
  CHECK(shards_of(BatchSharding(4, 3, library_policy), 4) == Counts{2, 1, 1});
  CHECK(library.shard_or_stand_in(4, 2).first == 2);
  CHECK(library.shard_or_stand_in(4, 2).count == 2);
  CHECK(trainer.loss_divisor(4) == 24);
  CHECK(library.loss_divisor(4) == 4);
}

TEST_CASE("buffers are averaged as the front's policy says") {
  CHECK(BatchSharding(5, 2, trainer_policy).buffer_weight(100, 0) == 0.6);
  CHECK(BatchSharding(5, 2, trainer_policy).buffer_weight(1, 1) == 0);
  CHECK(BatchSharding(5, 2, library_policy).buffer_weight(100, 0) == 0.5);
}

TEST_CASE("rebalanced batches follow the ranks' speeds, and divide any batch whole") {
  BatchSharding sharding(256, 3, trainer_policy);
  const auto follows = [&](const std::vector<double>& seconds_per_sample, std::int64_t most) {
    bool changed = false;
    for (int i = 0; i < 100; ++i) changed |= sharding.rebalance(seconds_per_sample, most);
    return changed;
  };
  CHECK_FALSE(follows({1, 1.02, 1}, 256));
  CHECK(follows({1, 6, 6}, 256));
  CHECK(sharding.local_batches() == Counts{192, 32, 32});
  CHECK((follows({1, 1, 1e6}, 200) && sharding.smallest() == 1));
  for (std::int64_t batch = 0; batch <= 256; ++batch) shards_of(sharding, batch);
  CHECK((follows({1, 9, 9}, 130) && sharding.largest() == 130));
}

}  // namespace yoke::training
