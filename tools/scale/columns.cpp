#include "tools/scale/columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <stdexcept>

#include "base/text.hpp"
#include "tools/scale/cells.hpp"

namespace yoke::tools {
namespace {

using ColumnList = std::vector<std::size_t>;

struct Wording {
  const char* noun;
  const char* option;
};

Wording wording_of(Quantity quantity) {
  if (quantity == Quantity::gpus) return {"the number of GPUs", "--gpus-column"};
  if (quantity == Quantity::hours) return {"the hours", "--hours-column"};
  return {"the images a second", "--throughput-column"};
}

ColumnList columns_where(const Table& table, const std::function<bool(std::size_t)>& holds) {
  ColumnList found;
  for (std::size_t i = 0; i < std::max<std::size_t>(table.header.cells.size(), 2); ++i) {
    if (holds(i)) found.push_back(i);
  }
  return found;
}

std::string list_columns(const Table& table, const ColumnList& columns, const char* conjunction) {
  std::vector<std::string> names;
  for (const auto column : columns) names.push_back(table.describe(column));
  return join(names, conjunction);
}

std::string all_columns(const Table& table) {
  return list_columns(table, columns_where(table, [](std::size_t) { return true; }), ", ");
}

[[noreturn]] void refuse_readings(const Table& table, const ColumnList& rivals, Quantity quantity) {
  const auto [noun, option] = wording_of(quantity);
  throw std::invalid_argument(
      fmt::format("{}: {} could be {}; choose one with {} and its name or number", table.file, noun,
                  list_columns(table, rivals, " or "), option));
}

std::size_t chosen_column(const Table& table, Quantity quantity, const std::string& chosen) {
  const auto found =
      columns_where(table, [&](std::size_t i) { return is_chosen(table.header, i, chosen); });
  if (found.empty()) {
    throw std::invalid_argument(fmt::format("{}: {} has no column '{}'; it has {}",
                                            wording_of(quantity).option, table.file, chosen,
                                            all_columns(table)));
  }
  if (found.size() > 1) refuse_readings(table, found, quantity);
  return found[0];
}

/// Returns whether the column counts one node's GPUs in a table that has runs on several nodes.
bool counts_one_node(const Table& table, std::size_t gpus) {
  const bool by_name = names_a_share_of_a_node(table.header.cell(gpus));
  const auto nodes = std::ranges::find_if(table.header.cells, names_nodes);
  if (nodes == table.header.cells.end()) return false;
  return std::ranges::any_of(table.rows, [&](const CsvRow& row) {
    const double count = decimal(row.cell(nodes - table.header.cells.begin())).value_or(1);
    const double on_all = decimal(row.cell(gpus)).value_or(count);
    return count > 1 && (by_name || count > on_all);
  });
}

/// Returns the columns whose names fit. Of columns that hold the same, it returns the best named.
ColumnList candidates(const Table& table, Quantity quantity) {
  const auto fit = [&](std::size_t i) { return name_fit(table.header.cell(i), quantity); };
  auto named = columns_where(table, [&](std::size_t i) {
    return fit(i) >= NameFit::likely && (quantity != Quantity::gpus || !counts_one_node(table, i));
  });
  std::ranges::stable_sort(named, std::greater(), fit);
  ColumnList found;
  for (const auto column : named) {
    const auto has_number = [&](const CsvRow& row) {
      return hours_in(row.cell(column)) || throughput_in(row.cell(column));
    };
    const auto holds_the_same = [&](std::size_t other) {
      return std::ranges::all_of(
          table.rows, [&](const CsvRow& row) { return row.cell(column) == row.cell(other); });
    };
    if (std::ranges::any_of(table.rows, has_number) &&
        std::ranges::none_of(found, holds_the_same)) {
      found.push_back(column);
    }
  }
  // A column with no numbers is the last resort, so that the error can name a faulty cell.
  if (found.empty() && !named.empty()) found.push_back(named[0]);
  return found;
}

/// Takes the only candidate, or the only one that is named exactly, and notes the others.
std::size_t best_column(const Table& table, Quantity quantity, ColumnList& passed_over) {
  const auto found = candidates(table, quantity);
  if (found.empty()) {
    const auto [noun, option] = wording_of(quantity);
    auto message = fmt::format("{}: no column is named as {} of a whole run; it has {}. ",
                               table.file, noun, all_columns(table));
    if (quantity == Quantity::gpus && std::ranges::any_of(table.header.cells, names_nodes)) {
      message += "A count of one node's GPUs, or one below the number of nodes, will not do. ";
    }
    message += fmt::format("Add such a column, or choose one with {}", option);
    if (quantity == Quantity::hours) message += " or --throughput-column";
    throw std::invalid_argument(message);
  }
  const auto is_exact = [&](std::size_t i) {
    return name_fit(table.header.cell(i), quantity) == NameFit::exact;
  };
  // Beside "total GPUs", a column "GPUs" may count those of one node.
  const auto is_rival = [&](std::size_t i) {
    return !is_exact(found[0]) || is_exact(i) ||
           (quantity == Quantity::gpus && names_a_total(table.header.cell(i)));
  };
  if (std::any_of(found.begin() + 1, found.end(), is_rival)) {
    refuse_readings(table, found, quantity);
  }
  passed_over.insert(passed_over.end(), found.begin() + 1, found.end());
  return found[0];
}

Quantity quantity_of(const Table& table, const ColumnChoice& choice) {
  if (!choice.throughput.empty()) return Quantity::throughput;
  if (choice.hours.empty() && candidates(table, Quantity::hours).empty() &&
      !candidates(table, Quantity::throughput).empty()) {
    return Quantity::throughput;
  }
  return Quantity::hours;
}

}  // namespace

Columns choose_columns(const Table& table, const ColumnChoice& choice) {
  Columns columns{.quantity = quantity_of(table, choice)};
  const auto find = [&](Quantity quantity, std::size_t without_header) {
    if (!choice.of(quantity).empty()) return chosen_column(table, quantity, choice.of(quantity));
    if (table.header.cells.empty()) return without_header;
    return best_column(table, quantity, columns.passed_over);
  };
  columns.gpus = find(Quantity::gpus, 0);
  columns.values = find(columns.quantity, columns.gpus == 0 ? 1 : 0);
  if (columns.gpus == columns.values) {
    const auto [noun, option] = wording_of(columns.quantity);
    throw std::invalid_argument(
        fmt::format("{}: {} cannot be both the number of GPUs and {}; see --gpus-column and {}",
                    table.file, table.describe(columns.gpus), noun, option));
  }
  if (columns.quantity == Quantity::hours && choice.hours.empty()) {
    std::ranges::copy(candidates(table, Quantity::throughput),
                      std::back_inserter(columns.passed_over));
  }
  return columns;
}

}  // namespace yoke::tools
