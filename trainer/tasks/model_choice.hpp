#pragma once

#include <memory>
#include <optional>

#include "trainer/exported/archive.hpp"
#include "trainer/exported/program.hpp"
#include "trainer/tasks/weights.hpp"

namespace yoke::trainer {

/// A file that yoke.export wrote.
struct ExportedFile {
  std::filesystem::path path;
  std::string bytes;  ///< Only rank 0 has them.
  exported::Archive archive{};
  exported::Program program{};

  /// Returns the name of a run's copy. It depends on the graphs, and not on the weights.
  [[nodiscard]] std::string copy_name() const;
};

/// The model that a command means: a built-in one, or an exported one.
struct ModelChoice {
  std::string name;
  Recipe recipe{};
  std::optional<ExportedFile> file{};

  /// Returns null for a built-in model.
  [[nodiscard]] const exported::Program* program() const { return file ? &file->program : nullptr; }

  /// Throws std::invalid_argument if the model cannot run on such images.
  [[nodiscard]] std::unique_ptr<Network> build(Shape image, std::int64_t classes,
                                               Residence residence) const;
};

/// Collective: returns the model that --model names, or else that of the weights.
ModelChoice choose_model(World& world, const Options& options, const Weights* weights);

/// Collective: returns the model of a run that resumes. That of an exported model is the run's own
/// copy. `given` is a file that --model names in this command, which must hold the same graphs.
ModelChoice model_of_run(World& world, const RunState& run, const std::filesystem::path& folder,
                         const std::string& given);

}  // namespace yoke::trainer
