// This is no parser of the shell's grammar. It splits a text into simple commands and drops the
// quotes, which is enough to see which programs they start.

#include "slurm/wrapped.hpp"

#include <algorithm>
#include <fstream>
#include <span>

#include "base/text.hpp"

namespace yoke::slurm {
namespace {

using Command = std::span<const std::string>;

constexpr auto shells = "sh bash dash zsh ksh";
constexpr auto wrappers =
    "env exec command eval nice nohup stdbuf time timeout numactl taskset nsys "
    "uv poetry pixi pdm hatch pipenv conda mamba micromamba "
    "apptainer singularity shifter enroot ch-run docker podman podman-hpc "
    "if then else elif do while until { !";

bool is_among(const std::string& word, std::string_view list) {
  return std::ranges::count(words(list), word) > 0;
}

/// Returns whether a word is a group of one-letter options, such as -lc, with one of `letters`.
bool has_letter(const std::string& word, const char* letters) {
  return word.starts_with('-') && !word.starts_with("--") &&
         word.find_first_of(letters) != std::string::npos;
}

std::vector<Words> simple_commands(const std::string& script) {
  std::string text;
  for (const auto& line : split(script, '\n')) {
    const auto code = trim(line.substr(0, (' ' + line).find(" #")));
    text += code.ends_with('\\') ? code.substr(0, code.size() - 1) + ' ' : code + ';';
  }
  std::erase_if(text, [](char letter) { return letter == '"' || letter == '\''; });
  for (const char separator : std::string_view("&|()`")) std::ranges::replace(text, separator, ';');
  std::vector<Words> commands;
  for (const auto& command : split(text, ';')) commands.push_back(words(command));
  return commands;
}

/// Returns the position of the text that a shell in the command gets with -c, or 0.
std::size_t shell_text_in(const Words& program) {
  bool in_shell = false;
  for (std::size_t i = 0; i + 1 < program.size() && !program[i].ends_with(".py"); ++i) {
    if (in_shell && has_letter(program[i], "c")) return i + 1;
    in_shell &= !program[i].ends_with(".sh");
    in_shell |= is_among(base_name(program[i]), shells);
  }
  return 0;
}

/// Skips Python's own options, and returns the module or script with its arguments.
Words run_by_python(Command arguments) {
  for (auto word = arguments.begin(); word != arguments.end(); ++word) {
    if (!word->starts_with('-')) return {word, arguments.end()};
    if (word->starts_with("--")) continue;
    // These are the options that take a value, which may follow in the same word.
    const auto at = word->find_first_of("cmWX");
    if (at == std::string::npos) continue;
    const char option = (*word)[at];
    auto value = word->substr(at + 1);
    if (option == 'c' || (value.empty() && word + 1 == arguments.end())) break;
    if (value.empty()) value = *++word;
    if (option != 'm') continue;
    Words module(word, arguments.end());
    module.front() = value;
    return module;
  }
  return {};
}

Launcher as_launcher(Command command) {
  if (command.empty()) return {};
  auto name = base_name(command.front());
  Words arguments(command.begin() + 1, command.end());
  if (is_among(name, "accelerate accelerate.commands.accelerate_cli") && !arguments.empty() &&
      arguments.front() == "launch") {
    return {"accelerate launch", true, false, {arguments.begin() + 1, arguments.end()}};
  }
  if (is_among(name, "accelerate-launch accelerate.commands.launch")) {
    return {"accelerate launch", true, false, arguments};
  }
  const bool per_node = is_among(name, "torchrun torch.distributed.run torch.distributed.launch");
  if (!per_node && !is_among(name, "horovodrun deepspeed mpirun mpiexec srun yrun")) return {};
  return {name, per_node, false, arguments};
}

Launcher launcher_in(Command command) {
  bool wrapped = false;
  for (std::size_t i = 0; i < command.size() && !command[i].ends_with(".py"); ++i) {
    // The word after one of these is a package or an environment, whatever it is called.
    if (i > 0 && is_among(command[i - 1], "install --with -n --name which -v")) continue;
    const auto name = base_name(command[i]);
    const bool python = name.starts_with("python") &&
                        name.find_first_not_of("0123456789.t", 6) == std::string::npos;
    auto launcher = python ? as_launcher(run_by_python(command.subspan(i + 1)))
                           : as_launcher(command.subspan(i));
    launcher.outermost = i == 0;
    if (python || !launcher.name.empty()) return launcher;
    wrapped |= is_among(name, wrappers) || is_among(name, shells);
    if (!wrapped && command[i].find('=') == std::string::npos) break;
  }
  return {};
}

void find_cleaners(Command command, Wrapped& found) {
  std::string tool;
  const auto mentions = [&](const char* text) {
    return std::ranges::any_of(command, [&](auto& word) { return word.find(text) != word.npos; });
  };
  for (const auto& word : command) {
    if (word.ends_with(".py")) break;
    // Whoever names RANK passes the variables on by hand.
    if (tool == "env" && is_among(word, "- -i --ignore-environment") && !mentions("RANK")) {
      found.cleaner = "env " + word;
    }
    if (is_among(tool, "docker podman") && word == "run" && !mentions("--env-host") &&
        !mentions("RANK")) {
      found.cleaner = tool + " run";
    }
    if (is_among(tool, "apptainer singularity") && !is_among(base_name(word), shells) &&
        !base_name(word).starts_with("python")) {
      found.clean_apptainer |=
          is_among(word, "--cleanenv --containall --compat") || has_letter(word, "eC");
    } else if (!word.starts_with('-')) {
      tool = base_name(word);
    }
  }
}

void look_through_text(const std::string& text, Wrapped& found) {
  for (const auto& command : simple_commands(text)) {
    find_cleaners(command, found);
    if (!found.launcher.name.empty()) continue;
    found.launcher = launcher_in(command);
    found.launcher.outermost = false;
  }
}

/// Returns the beginning of a file if that is a shell script, and otherwise "".
std::string read_shell_script(const std::string& path, bool given_to_shell) {
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error)) return "";
  std::string text(1 << 16, '\0');
  std::ifstream file(path);
  text.resize(file.read(text.data(), std::ssize(text)).gcount());
  const auto is_shell = [](const auto& word) { return is_among(base_name(word), shells); };
  const bool names_shell = text.starts_with("#!") &&
                           std::ranges::any_of(words(text.substr(0, text.find('\n'))), is_shell);
  return given_to_shell || names_shell ? text : "";
}

/// Returns the position after the words that start Accelerate's launcher, or npos.
std::size_t end_of_accelerate(const std::string& text) {
  for (auto at = text.find("accelerate"); at != text.npos; at = text.find("accelerate", at + 1)) {
    const auto end = text.find("launch", at);
    if (end == text.npos) break;
    const auto between = text.substr(at + 10, end - at - 10);
    if (between == "-" || between == ".commands." || trim(between) == ".commands.accelerate_cli" ||
        between.find_first_not_of(" \t\n\\") == text.npos) {
      return end + 6;
    }
  }
  return text.npos;
}

}  // namespace

Words python_script_in(const Words& command) {
  const auto is_script = [](const std::string& word) { return word.ends_with(".py"); };
  return {std::ranges::find_if(command, is_script), command.end()};
}

Wrapped look_through(const Words& program) {
  Wrapped found;
  const auto text = shell_text_in(program);
  const auto outer = Command(program).first(text == 0 ? program.size() : text);
  find_cleaners(outer, found);
  found.launcher = launcher_in(outer);
  if (text != 0) look_through_text(program[text], found);
  return found;
}

Wrapped look_into_script(const Words& program, const Environment& environment) {
  Wrapped found;
  if (program.empty() || shell_text_in(program) != 0) return found;
  auto text = read_shell_script(find_program(program.front(), environment).value_or(""), false);
  for (std::size_t i = 1; i < program.size() && text.empty(); ++i) {
    if (program[i].ends_with(".py")) break;
    text = read_shell_script(program[i], program[i].ends_with(".sh"));
  }
  look_through_text(text, found);
  return found;
}

Words with_accelerate_options(Words program, const std::string& options) {
  auto text = shell_text_in(program);
  if (text == 0 || end_of_accelerate(program[text]) == std::string::npos) {
    program = {"sh", "-c", "exec " + shell_quoted(program)};
    text = 2;
  }
  if (const auto end = end_of_accelerate(program[text]); end != std::string::npos) {
    program[text].insert(end, ' ' + options);
  }
  return program;
}

}  // namespace yoke::slurm
