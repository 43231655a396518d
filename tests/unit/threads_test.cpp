// These threads run beside training. They are tested here so that ThreadSanitizer sees them.

#include <atomic>

#include "runtime/training/checkpoints.hpp"
#include "runtime/training/lock.hpp"
#include "tests/unit/catch.hpp"
#include "tests/unit/scratch.hpp"
#include "topology/bind.hpp"
#include "trainer/data/thread_pool.hpp"

using namespace yoke;

TEST_CASE("the loader's threads do each piece of work once") {
  const int cpu = topology::current_cpus().front();
  trainer::ThreadPool pool({cpu, cpu, cpu});
  std::vector<std::vector<int>> done(20);
  std::vector<std::future<void>> loops;
  for (std::size_t size = 0; size < done.size(); ++size) {
    done[size].resize(size);
    loops.push_back(pool.for_each(size, [&counts = done[size]](std::size_t i) { ++counts[i]; }));
  }
  for (std::size_t size = 0; size < done.size(); ++size) {
    loops[size].get();
    CHECK(done[size] == std::vector<int>(size, 1));
  }
}

TEST_CASE("checkpoints are written in the background, under a lock") {
  const Scratch scratch;
  const training::Lock lock(scratch.path());
  std::atomic<int> progress = 0;
  training::Checkpoints checkpoints(scratch.path() / "checkpoints", [&] { ++progress; });
  for (int step = 1; step <= 6; ++step) {
    const Checkpoint checkpoint{step, "{}", std::string(100, static_cast<char>(step))};
    checkpoints.save(std::make_shared<Checkpoint>(checkpoint), 2, {});
  }
  checkpoints.check(true);
  std::vector<std::string> notes;
  CHECK(checkpoints.load(notes, false).value_or(Checkpoint{}).tensors == std::string(100, 6));
  CHECK(std::distance(std::filesystem::directory_iterator(scratch.path() / "checkpoints"), {}) ==
        4);
  CHECK(progress > 6);
  // What a second save of a step leaves, if it is cut short on a file system that cannot swap two
  // folders.
  std::filesystem::rename(scratch.path() / "checkpoints/step-000000006",
                          scratch.path() / "checkpoints/step-0000000006");
  CHECK(checkpoints.load(notes, false).value_or(Checkpoint{}).step == 6);
  CHECK_THROWS_WITH(training::Lock(scratch.path()), contains("another run is writing"));
}
