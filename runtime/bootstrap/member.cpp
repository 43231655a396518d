#include <fmt/format.h>

#include "topology/indexes.hpp"
#include "yoke/world.hpp"

namespace yoke {

std::string describe(const Member& member) {
  auto text = fmt::format("{}, {}, CPUs {}", member.host,
                          member.gpu.empty() ? "no GPU" : "GPU " + member.gpu,
                          topology::format_indexes(member.cpus));
  if (member.spare_cpus.empty()) return text;
  return text + " (spare " + topology::format_indexes(member.spare_cpus) + ')';
}

}  // namespace yoke
