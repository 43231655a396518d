#include "runtime/training/checkpointer.hpp"

#include <fmt/format.h>

#include <utility>

#include "base/json.hpp"
#include "runtime/training/folder_survey.hpp"

namespace yoke::training {

Checkpointer::Checkpointer(World& world, const std::filesystem::path& path, bool read_only)
    : world_(world),
      read_only_(read_only),
      folder_(std::in_place, world, path, read_only),
      path_(folder_->path()) {}

std::optional<Checkpoint> Checkpointer::load(const std::string& advice) {
  auto checkpoint = folder_->load();
  if (checkpoint || read_only_) return checkpoint;
  world_.together([&] {
    if (world_.rank() != 0) return;
    refuse_foreign_files(path_);
    if (const auto warning = warning_of_abandoned_run(path_)) world_.say(*warning);
    if (!std::filesystem::exists(path_ / RunFolder::model_file)) return;
    throw std::invalid_argument(fmt::format(
        "{} holds a trained model and no checkpoint to resume from. {}", path_.string(), advice));
  });
  return std::nullopt;
}

std::string Checkpointer::find_non_finite_parameter(RunCallbacks& model) {
  // An aborted collective releases its stream with the all-reduce undone. The barrier then throws,
  // before such weights are judged or saved.
  model.synchronize();
  world_.device().barrier();
  return world_.broadcast(world_.rank() == 0 ? model.find_non_finite_parameter() : "");
}

void Checkpointer::save(RunCallbacks& model, bool wait) {
  folder_->save(model.gather_checkpoint(), wait, model.best_step());
}

void Checkpointer::publish(RunCallbacks& model, Summary summary,
                           std::optional<double> seconds_left) {
  if (summary.status == "done" || summary.status == "stopped") {
    summary.digests = world_.gather(model.weights_digest());
    folder_->write(RunFolder::model_file, model.gather_model_file());
  }
  folder_->write(RunFolder::summary_file, [&] {
    auto more = nlohmann::ordered_json::parse(model.summary_keys());
    more["seconds_left"] = nullptr;
    if (seconds_left) more["seconds_left"] = *seconds_left;
    summary.more = dumped(more);
    auto all = nlohmann::ordered_json::parse(to_json(world_, summary));
    if (!all["verdict"].is_null()) {
      Verdict verdict{all["verdict"]["cause"], all["verdict"]["lines"]};
      all["verdict"]["notes"] = model.amend_verdict(verdict);
      all["verdict"]["lines"] = verdict.lines;
    }
    return all.dump(2) + '\n';
  });
}

}  // namespace yoke::training
