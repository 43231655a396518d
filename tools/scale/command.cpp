#include <fmt/chrono.h>

#include <algorithm>
#include <cstring>
#include <iostream>
#include <set>

#include "base/durable.hpp"
#include "base/text.hpp"
#include "slurm/program.hpp"
#include "slurm/srun_command.hpp"
#include "slurm/step_options.hpp"
#include "tools/command_line.hpp"
#include "tools/commands.hpp"
#include "tools/scale/printing.hpp"
#include "tools/scale/spreadsheet.hpp"
#include "tools/scale/study_file.hpp"

namespace yoke::tools {
namespace {

namespace fs = std::filesystem;

constexpr auto scale_usage =
    R"(Usage: yoke scale --gpus 1,2,4,8 [OPTION...] [srun options] -- trainer [FLAG...]
       yoke scale --gpus 1,2,4,8 [OPTION...] [srun options] -- python train.py [ARGUMENT...]
       yoke scale --from FILE [OPTION...]

Runs a short trial on each number of GPUs, or reads measured times or throughputs.
It then recommends how many GPUs to ask for.

Options)";

/// Removes and returns the arguments that belong to `options`. The remaining ones are srun's.
Words take_own(Words& arguments, const po::options_description& options) {
  Words own;
  Words others;
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    const po::option_description* option = nullptr;
    if (word->starts_with("--")) {
      option = options.find_nothrow(word->substr(2, word->find('=') - 2), false);
    }
    if (option != nullptr || *word == "--help" || *word == "-h") {
      own.push_back(*word);
    } else {
      others.push_back(*word);
    }
    if (option != nullptr && option->semantic()->min_tokens() > 0 &&
        word->find('=') == std::string::npos && word + 1 != arguments.end()) {
      own.push_back(*++word);
    }
  }
  arguments = others;
  return own;
}

std::set<int> read_counts(std::string list, TrialPlan& plan) {
  plan.gpu_type = list.substr(0, list.find(':') + 1);
  std::set<int> counts;
  for (const auto& item : split(list.erase(0, plan.gpu_type.size()), ',')) {
    counts.insert(to_count(trim(item)).value_or(0));
  }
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

/// Any other program, such as a script that wraps the trainer, is given --out.
bool is_python_script(const Words& program) {
  const auto environment = current_environment();
  const auto is_yokes = [&](const std::string& word) {
    return slurm::built_on_yoke(word, environment);
  };
  if (program.empty() || std::ranges::any_of(program, is_yokes)) return false;
  const std::string name = fs::path(program[0]).filename();
  return name.starts_with("python") || name.ends_with(".py");
}

void validate_plan(const TrialPlan& plan) {
  if (plan.program.empty()) {
    throw std::invalid_argument("no program given; try: yoke scale --gpus 1,2,4 -- trainer");
  }
  if (!(plan.seconds > 0)) {
    throw std::invalid_argument(
        fmt::format("--seconds takes a time above 0, not {}", plan.seconds));
  }
  for (const auto& word : plan.program) {
    if (!plan.watched && (word == "--out" || word.starts_with("--out="))) {
      throw std::invalid_argument(
          "each trial gets a fresh folder; give --out before the --, for the folder above them");
    }
  }
  auto command = plan.srun_options;
  command.emplace_back("program");
  const auto takes_value = [](const std::string& word) {
    return slurm::yrun_option_takes_value(word.substr(2));
  };
  for (const auto& [name, value, words] : slurm::parse_srun(command, takes_value).options) {
    if (name == "ntasks" || name == "gpus" || name == "gpus-per-task" ||
        (name == "gres" && value.find("gpu") != std::string::npos)) {
      throw std::invalid_argument(
          fmt::format("--gpus sets each trial's size, so leave out --{}", name));
    }
  }
}

Study study_of(const std::vector<Trial>& trials, double least_efficiency) {
  std::vector<Measurement> measured;
  std::optional<double> batch_limit;
  std::optional<double> noise_scale;
  for (const auto& trial : trials) {
    if (!trial.failure.empty()) continue;
    const auto& summary = trial.summary;
    measured.push_back({trial.gpus, summary.planned_samples / trial.images_per_second / 3600,
                        static_cast<double>(summary.global_batch)});
    batch_limit = summary.batch_limit;
    if (summary.noise_scale) noise_scale = summary.noise_scale;
  }
  if (measured.empty()) return {};
  auto result = study(measured, batch_limit, least_efficiency);
  result.noise_scale = noise_scale;
  return result;
}

/// Runs the trials. It writes scale.json after each one, in case a later trial never ends.
std::vector<Trial> run_trials(const TrialPlan& plan, const std::set<int>& counts,
                              double least_efficiency) {
  std::vector<Trial> trials;
  for (const int gpus : counts) {
    std::cerr << "trial on " << counted(gpus, "GPU") << ": " << std::flush;
    const auto& trial = trials.emplace_back(run_trial(plan, gpus));
    if (trial.failure.empty()) {
      std::cerr << fmt::format("{:.0f} img/s\n", trial.images_per_second);
    } else {
      std::cerr << fmt::format("failed; see {}\n  {}\n", (trial.folder / "log").string(),
                               trial.failure);
    }
    for (const auto& warning : trial.warnings) say("warning: " + warning);
    write_atomically(plan.folder / study_file,
                     study_json(study_of(trials, least_efficiency), trials));
  }
  return trials;
}

Spreadsheet read_spreadsheet(const std::string& file, const ColumnChoice& choice) {
  std::error_code error;
  if (const auto size = fs::file_size(file, error); !error && size > 1 << 20) {
    throw std::invalid_argument(fmt::format("{} is larger than 1 MiB", file));
  }
  const auto bytes = fs::is_directory(file, error) ? std::nullopt : read_file(file);
  if (!bytes) {
    throw std::invalid_argument(fmt::format("cannot read {}: {}", file,
                                            error ? error.message() : "it is not a readable file"));
  }
  return parse_spreadsheet(*bytes, file, choice);
}

void validate_choice(const po::variables_map& given) {
  for (const char* option : {"gpus-column", "hours-column", "throughput-column"}) {
    if (given.count(option) == 0) continue;
    if (given.count("from") == 0) {
      throw std::invalid_argument(fmt::format("--{} goes with --from FILE", option));
    }
    if (given[option].as<std::string>().empty()) {
      throw std::invalid_argument(fmt::format("--{} takes a column's name or number", option));
    }
  }
  if (given.count("hours-column") > 0 && given.count("throughput-column") > 0) {
    throw std::invalid_argument("give either --hours-column or --throughput-column");
  }
}

void study_spreadsheet(const Spreadsheet& sheet, double least_efficiency, const fs::path& out,
                       bool as_json) {
  for (const auto& note : sheet.notes) say(note);
  const auto result = study(sheet.measured, std::nullopt, least_efficiency);
  const auto json = study_json(result, sheet);
  if (!out.empty()) {
    fs::create_directories(out);
    write_atomically(out / study_file, json);
  }
  if (as_json) {
    fmt::print("{}", json);
  } else {
    print_study(result, {}, sheet.of_throughput);
  }
}

}  // namespace

int scale_command(const Words& arguments) {
  TrialPlan plan;
  std::string list;
  std::string file;
  std::string out;
  std::string watch_out;
  ColumnChoice choice;
  double least_efficiency = 0;
  po::options_description options(scale_usage, 110);
  auto add = options.add_options();
  add("gpus", po::value(&list)->value_name("[TYPE:]LIST"), "the numbers of GPUs to try");
  add("seconds", po::value(&plan.seconds)->value_name("S")->default_value(20),
      "how long each trial trains");
  add("from", po::value(&file)->value_name("FILE"),
      "read a CSV with the columns gpus, and hours or images/s, and run no trials");
  add("gpus-column", po::value(&choice.gpus)->value_name("COLUMN"),
      "the name or number (from 1) of its column of GPU counts");
  add("hours-column", po::value(&choice.hours)->value_name("COLUMN"),
      "that of its column of hours");
  add("throughput-column", po::value(&choice.throughput)->value_name("COLUMN"),
      "that of its column of images a second on all GPUs, in place of hours");
  add("min-efficiency", po::value(&least_efficiency)->value_name("X")->default_value(0.75),
      "the scaling efficiency that the recommended number of GPUs must reach");
  add("out", po::value(&out)->value_name("DIR"),
      "the folder for the trials and scale.json (default: under runs/)");
  add("yoke-out", po::value(&watch_out)->value_name("DIR"),
      "as --out, for any PyTorch program that is not built on yoke; python needs none");
  add("json", "print scale.json");
  const auto separator = std::ranges::find(arguments, "--");
  plan.srun_options = {arguments.begin(), separator};
  if (separator != arguments.end()) plan.program = {separator + 1, arguments.end()};
  const auto given = parse_options("scale", options, take_own(plan.srun_options, options));
  if (!given) return 0;
  if (!(least_efficiency > 0 && least_efficiency <= 1)) {
    throw std::invalid_argument(
        fmt::format("--min-efficiency takes a share such as 0.75, not {}", least_efficiency));
  }
  const bool from_file = given->count("from") > 0;
  if (from_file == (given->count("gpus") > 0) ||
      (from_file && plan.srun_options.size() + plan.program.size() > 0)) {
    throw std::invalid_argument(
        "give either --gpus LIST -- trainer, or --from FILE alone; see yoke scale --help");
  }
  validate_choice(*given);
  const bool as_json = given->count("json") > 0;
  if (from_file) {
    study_spreadsheet(read_spreadsheet(file, choice), least_efficiency, out, as_json);
    return 0;
  }

  const auto counts = read_counts(list, plan);
  if (!out.empty() && !watch_out.empty())
    throw std::invalid_argument("give either --out or --yoke-out");
  if (!watch_out.empty()) out = watch_out;
  plan.watched = !watch_out.empty() || is_python_script(plan.program);
  validate_plan(plan);
  plan.on_cpus = counts_cpu_ranks(plan);
  if (plan.on_cpus) say("the trials use neither Slurm nor a GPU, so each \"GPU\" is a CPU rank");
  plan.folder = out.empty() ? fmt::format("runs/scale-{:%Y%m%d-%H%M%S}", local_time()) : out;
  fs::create_directories(plan.folder);
  const auto trials = run_trials(plan, counts, least_efficiency);
  const auto result = study_of(trials, least_efficiency);
  if (result.counts.empty()) throw std::runtime_error("every trial failed");
  std::cerr << "to see them: yoke report " << shell_quoted({plan.folder}) << "\n\n";
  if (as_json) {
    fmt::print("{}", study_json(result, trials));
  } else {
    print_study(result, trials, plan.watched);
  }
  const auto succeeded = [](const Trial& trial) { return trial.failure.empty(); };
  return std::ranges::all_of(trials, succeeded) ? 0 : 1;
}

}  // namespace yoke::tools
