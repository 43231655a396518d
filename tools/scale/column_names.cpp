#include "tools/scale/column_names.hpp"

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace yoke::tools {
namespace {

/// Holds a name in lower case, with one space before and after each word. "GPUs/node" becomes
/// " gpus per node ", so a phrase matches whole words only where it has spaces itself.
class ColumnName {
 public:
  explicit ColumnName(const std::string& name) {
    std::string spaced;
    for (const char letter : lower_case(name)) {
      if (letter == '/') {
        spaced += " per ";
      } else if (std::isalnum(static_cast<unsigned char>(letter)) != 0) {
        spaced += letter;
      } else {
        spaced += ' ';
      }
    }
    text_ = ' ' + join(words(spaced), " ") + ' ';
  }

  [[nodiscard]] bool has(std::initializer_list<std::string_view> phrases) const {
    return std::ranges::any_of(
        phrases, [&](std::string_view phrase) { return text_.find(phrase) != std::string::npos; });
  }

  [[nodiscard]] bool is(std::initializer_list<std::string_view> names) const {
    return std::ranges::count(names, trim(text_)) > 0;
  }

 private:
  std::string text_;
};

bool mentions_hours(const ColumnName& name) { return name.has({"hour", " h ", " hr ", " hrs "}); }

bool mentions_money(const ColumnName& name) {
  return name.has({"price", "cost", " usd ", " eur "});
}

NameFit fit_as_gpus(const ColumnName& name) {
  if (!name.has({"gpu"})) return NameFit::none;
  const bool of_a_gpu = name.has({"per gpu", "pergpu", "gpu type", "gpu model", "gpu name", "mem",
                                  " ram ", " vram ", "util", "usage", " load ", "power", " temp",
                                  " id ", " ids ", " index ", "batch", "efficiency"});
  const bool gpu_time = name.has({"hour", "gpu h ", "gpu hr", " time ", " min", " sec", " day"});
  if (of_a_gpu || gpu_time || mentions_money(name) || name.has({"per task"})) {
    return NameFit::lookalike;
  }
  return NameFit::likely;
}

NameFit fit_as_hours(const ColumnName& name) {
  if (!mentions_hours(name)) return NameFit::none;
  // In "Time / h", the slash gives the unit.
  const bool rate =
      name.has({" per h ", " per hr", " per hour", "perhour", "hourly", " an hour"}) &&
      !name.has({"time per h", "duration per h"});
  const bool consumed = name.has({"gpu", "node h", "nodeh", "core h", "coreh", "cpu h", "cpuh",
                                  "cpu time", "watt", " kw ", "billed", "charged"});
  const bool not_training = name.has({"queue", "wait", "limit", "requested", "of day"});
  // "Time cost (h)" is a time.
  const bool money = mentions_money(name) && !name.has({"time cost"});
  if (rate || consumed || not_training || money) return NameFit::lookalike;
  return NameFit::likely;
}

NameFit fit_as_throughput(const ColumnName& name) {
  const bool of_images = name.has({"image", "img", " im ", "sample", "picture", "example"});
  const bool a_second = name.has({"per s ", "per sec", "persec", " a second", " s 1 "}) ||
                        name.is({"img s", "images s", "samples s", "images sec", "samples sec"});
  if (!(of_images && a_second) && !name.has({"throughput", " fps ", " ips "})) return NameFit::none;
  const bool of_a_part = name.has({"gpu", "node", "rank", "device", "worker"});
  const bool other_unit = name.has({" per "}) && !(of_images && a_second);
  if (of_a_part || other_unit) return NameFit::lookalike;
  return NameFit::likely;
}

}  // namespace

NameFit name_fit(const std::string& name, Quantity quantity) {
  const ColumnName spaced(name);
  if (quantity == Quantity::throughput) return fit_as_throughput(spaced);
  if (quantity == Quantity::gpus) {
    return lower_case(name) == "gpus" ? NameFit::exact : fit_as_gpus(spaced);
  }
  return lower_case(name) == "hours" ? NameFit::exact : fit_as_hours(spaced);
}

bool names_nodes(const std::string& name) {
  return ColumnName(name).is({"nodes", "nnodes", "n nodes", "num nodes", "numnodes", "node count",
                              "number of nodes", "total nodes", "hosts", "machines"});
}

bool names_a_share_of_a_node(const std::string& name) {
  return ColumnName(name).has({"per node", "pernode", "per host", "per machine"});
}

bool names_a_total(const std::string& text) { return ColumnName(text).has({"total", " sum "}); }

}  // namespace yoke::tools
