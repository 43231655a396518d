#include <fmt/chrono.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <set>

#include "slurm/srun_command.hpp"
#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "tools/scale/spreadsheet.hpp"
#include "tools/scale/study_file.hpp"
#include "topology/durable.hpp"
#include "topology/text.hpp"

namespace yoke::tools {
namespace {

namespace fs = std::filesystem;

constexpr auto usage = R"(Usage: yoke scale --gpus 1,2,4,8 [OPTION...] [srun options] -- trainer [FLAG...]
       yoke scale --from FILE [OPTION...]

Runs a short trial on each number of GPUs, or reads measured times, and says how many GPUs to ask for.

Options)";

/// Takes the words that are for `options` out of `arguments`, which leaves srun's.
Words take_own(Words& arguments, const po::options_description& options) {
  Words own;
  Words others;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const auto* option =
        word->starts_with("--") ? options.find_nothrow(word->substr(2, word->find('=') - 2), false) : nullptr;
    (option != nullptr || *word == "--help" || *word == "-h" ? own : others).push_back(*word);
    if (option != nullptr && option->semantic()->min_tokens() > 0 && word->find('=') == std::string::npos &&
        word + 1 != arguments.end()) {
      own.push_back(*++word);
    }
  }
  arguments = others;
  return own;
}

std::set<int> read_counts(std::string list, TrialPlan& plan) {
  plan.gpu_type = list.substr(0, list.find(':') + 1);
  std::set<int> counts;
  for (const auto& item : split(list.erase(0, plan.gpu_type.size()), ','))
    counts.insert(to_count(trim(item)).value_or(0));
  if (counts.empty() || counts.contains(0)) {
    throw std::invalid_argument(fmt::format("--gpus takes counts such as 1,2,4,8, not '{}'", list));
  }
  plan.most_gpus = *counts.rbegin();
  return counts;
}

std::tm local_time() {
  const auto now = std::time(nullptr);
  std::tm local{};
  return *localtime_r(&now, &local);
}

void check(const TrialPlan& plan) {
  if (plan.program.empty()) throw std::invalid_argument("no program given; try: yoke scale --gpus 1,2,4 -- trainer");
  if (!(plan.seconds > 0))
    throw std::invalid_argument(fmt::format("--seconds takes a time above 0, not {}", plan.seconds));
  for (const auto& word : plan.program) {
    if (word == "--out" || word.starts_with("--out=")) {
      throw std::invalid_argument(
          "each trial gets a fresh folder; give --out before the --, for the folder above them");
    }
  }
  auto command = plan.srun_options;
  command.emplace_back("program");
  const auto takes_value = [](const std::string& word) {
    return word == "--yoke-ranks-per-gpu" || word == "--yoke-max-restarts";
  };
  for (const auto& [name, value, words] : slurm::parse_srun(command, takes_value).options) {
    if (name == "ntasks" || name == "gpus" || name == "gpus-per-task" ||
        (name == "gres" && value.find("gpu") != std::string::npos)) {
      throw std::invalid_argument(fmt::format("--gpus sets each trial's size, so leave out --{}", name));
    }
  }
}

Study study_of(const std::vector<Trial>& trials, double least_efficiency) {
  std::vector<Measurement> measured;
  std::optional<double> batch_limit;
  for (const auto& [gpus, folder, failure, summary, images_per_second] : trials) {
    if (!failure.empty()) continue;
    measured.push_back(
        {gpus, summary.planned_samples / images_per_second / 3600, static_cast<double>(summary.global_batch)});
    batch_limit = summary.batch_limit;
  }
  return measured.empty() ? Study{} : study(measured, batch_limit, least_efficiency);
}

/// The file is written after each, so that nothing is lost if the rest never ends.
std::vector<Trial> run_trials(const TrialPlan& plan, const std::set<int>& counts, double least_efficiency) {
  std::vector<Trial> trials;
  for (const int gpus : counts) {
    std::cerr << "trial on " << counted(gpus, "GPU") << ": " << std::flush;
    const auto& trial = trials.emplace_back(run_trial(plan, gpus));
    std::cerr << (trial.failure.empty()
                      ? fmt::format("{:.0f} img/s\n", trial.images_per_second)
                      : fmt::format("failed; see {}\n  {}\n", (trial.folder / "log").string(), trial.failure));
    write_atomically(plan.folder / study_file, study_json(study_of(trials, least_efficiency), trials));
  }
  return trials;
}

std::vector<Measurement> read_measurements(const std::string& file) {
  std::error_code error;
  if (const auto size = fs::file_size(file, error); !error && size > 1 << 20) {
    throw std::invalid_argument(fmt::format("{} is larger than 1 MiB", file));
  }
  const auto bytes = fs::is_directory(file, error) ? std::nullopt : read_file(file);
  if (!bytes) {
    throw std::invalid_argument(
        fmt::format("cannot read {}: {}", file, error ? error.message() : "it is not a readable file"));
  }
  return parse_measurements(*bytes, file);
}

void print(const Study& study, const std::vector<Trial>& trials) {
  std::vector<Words> rows{{"GPUS", "SPEED-UP", "EFFICIENCY", "TIME", "GPU-HOURS", "SOURCE"}};
  const Count* largest = nullptr;
  for (const auto& count : study.counts) {
    rows.push_back({std::to_string(count.gpus), fmt::format("{:.2f}", count.speed_up),
                    fmt::format("{:.0f}%", 100 * count.efficiency), duration_text(count.hours),
                    fmt::format("{:.{}f}", count.gpus * count.hours, count.gpus * count.hours < 1 ? 3 : 1),
                    count.predicted ? "predicted" : "measured"});
    if (!count.predicted) largest = &count;
  }
  print_table(rows);
  if (const auto hours = study.hours_if_left_out) {
    const double error = *hours / largest->hours - 1;
    fmt::print("\nFitted without {0} GPUs, the model gives {1} for them, {2:+.0f}% off{3}.", largest->gpus,
               duration_text(*hours), 100 * error, std::abs(error) > 0.2 ? ", so do not rely on its predictions" : "");
  } else if (study.counts.size() > 1) {
    fmt::print("\nThe predictions are unchecked; that takes three counts.");
  }
  fmt::print("\nRecommended: {}: {}.\n", counted(study.recommended, "GPU"), study.reason);
  // Why the next count falls short.
  const auto next =
      std::ranges::find_if(trials, [&](auto& t) { return t.gpus > study.recommended && t.failure.empty(); });
  if (next == trials.end()) return;
  fmt::print("\nOn {} GPUs:\n{}\n", next->gpus, join(next->summary.verdict.lines, "\n"));
}

}  // namespace

int scale_command(const Words& arguments) {
  TrialPlan plan;
  std::string list;
  std::string file;
  std::string out;
  double least_efficiency = 0;
  po::options_description options(usage, 110);
  auto add = options.add_options();
  add("gpus", po::value(&list)->value_name("[TYPE:]LIST"), "the numbers of GPUs to try");
  add("seconds", po::value(&plan.seconds)->value_name("S")->default_value(20), "of training in each trial");
  add("from", po::value(&file)->value_name("FILE"), "instead: a CSV with the columns gpus and hours");
  add("min-efficiency", po::value(&least_efficiency)->value_name("X")->default_value(0.75), "that a count must reach");
  add("out", po::value(&out)->value_name("DIR"), "for the trials and scale.json (default: under runs/)");
  add("json", "print scale.json");
  const auto separator = std::ranges::find(arguments, "--");
  plan.srun_options = {arguments.begin(), separator};
  if (separator != arguments.end()) plan.program = {separator + 1, arguments.end()};
  const auto given = parse_options("scale", options, take_own(plan.srun_options, options));
  if (!given) return 0;
  if (!(least_efficiency > 0 && least_efficiency <= 1)) {
    throw std::invalid_argument(fmt::format("--min-efficiency takes a share such as 0.75, not {}", least_efficiency));
  }
  const bool from_file = given->count("from") > 0;
  if (from_file == (given->count("gpus") > 0) || (from_file && plan.srun_options.size() + plan.program.size() > 0)) {
    throw std::invalid_argument("give either --gpus LIST -- trainer, or --from FILE alone; see yoke scale --help");
  }

  std::vector<Trial> trials;
  Study result;
  if (from_file) {
    result = study(read_measurements(file), std::nullopt, least_efficiency);
    if (!out.empty()) fs::create_directories(out);
    if (!out.empty()) write_atomically(fs::path(out) / study_file, study_json(result, {}));
  } else {
    const auto counts = read_counts(list, plan);
    check(plan);
    plan.on_cpus = counts_cpu_ranks(plan);
    plan.folder = out.empty() ? fmt::format("runs/scale-{:%Y%m%d-%H%M%S}", local_time()) : out;
    fs::create_directories(plan.folder);
    trials = run_trials(plan, counts, least_efficiency);
    result = study_of(trials, least_efficiency);
    if (result.counts.empty()) throw std::runtime_error("every trial failed");
    std::cerr << "to see them: yoke report " << shell_quoted({plan.folder}) << "\n\n";
  }
  given->count("json") > 0 ? fmt::print("{}", study_json(result, trials)) : print(result, trials);
  return std::ranges::all_of(trials, [](const Trial& trial) { return trial.failure.empty(); }) ? 0 : 1;
}

}  // namespace yoke::tools
