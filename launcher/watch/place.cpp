#include "launcher/watch/place.hpp"

#include "slurm/lists.hpp"
#include "slurm/step.hpp"
#include "slurm/watch.hpp"

namespace yoke::watch {

Place read_place(slurm::StageSettings settings, Environment environment) {
  Place place{std::move(settings), std::move(environment)};
  const auto& variables = place.environment;
  place.key = variables.at(slurm::watch_key_variable);
  place.socket_name = variables.at(slurm::watch_socket_variable);
  place.rank = std::stoi(variables.at("RANK"));
  place.size = std::stoi(variables.at("WORLD_SIZE"));
  place.local_rank = std::stoi(variables.at("LOCAL_RANK"));
  place.node = std::stoi(variables.at("GROUP_RANK"));
  place.nodes = {slurm::node_name(variables)};
  if (!place.settings.local) place.nodes = slurm::expand_hosts(variables.at("SLURM_STEP_NODELIST"));
  return place;
}

}  // namespace yoke::watch
