#include "trainer/entry.hpp"

#include <iostream>

#include "trainer/session.hpp"

int yoke_trainer_main(const yoke::trainer::Options& options, yoke::World& world) {
  using namespace yoke::trainer;
  if (options.evaluate || !options.predict.empty()) return infer(world, options);
  Session session(world, options);
  if (!options.dry_run) return train(session);
  if (world.rank() == 0) std::cout << to_json(world, summary_of("", session.state, session.report));
  return 0;
}
