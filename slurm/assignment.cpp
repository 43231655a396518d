#include "slurm/assignment.hpp"

#include <fmt/format.h>

#include <system_error>

#include "base/text.hpp"
#include "topology/bind.hpp"

namespace yoke::slurm {

std::string to_text(const Assignment& assignment) {
  Words records{topology::format_indexes(assignment.cpus),
                topology::format_indexes(assignment.numa)};
  for (const auto& [name, value] : assignment.variables) {
    records.push_back(join({name, value}, "="));
  }
  return join(records, std::string(1, '\0'));
}

Assignment parse_assignment(const std::string& text) {
  const auto records = split(text, '\0');
  if (records.size() < 2) return {};
  std::vector<const char*> entries;
  for (std::size_t i = 2; i < records.size(); ++i) entries.push_back(records[i].c_str());
  entries.push_back(nullptr);
  return {topology::parse_indexes(records[0]), topology::parse_indexes(records[1]),
          parse_environment(entries.data())};
}

void bind(const Assignment& assignment) {
  try {
    if (!assignment.cpus.empty()) topology::bind_cpus(assignment.cpus);
    topology::prefer_memory(assignment.numa);
  } catch (const std::system_error& error) {
    write_all(STDERR_FILENO,
              fmt::format("yoke: warning: {}; the rank runs unbound\n", error.what()));
  }
}

}  // namespace yoke::slurm
