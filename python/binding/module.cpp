// This is yoke._core, which hands the World and the Run to the Python package. Every call that may
// wait releases the GIL.

#include <pybind11/chrono.h>
#include <pybind11/functional.h>
#include <torch/version.h>

#include <cerrno>
#include <csignal>

#include "python/binding/python_program.hpp"
#include "runtime/bootstrap/interpreter.hpp"
#include "runtime/stopped.hpp"
#include "runtime/torch/data_parallel/run.hpp"
#include "runtime/torch/device/host_memory.hpp"

namespace yoke::python {
namespace {

using data_parallel::Run;
using OptionalTensor = std::optional<at::Tensor>;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

/// Owns an object until the package closes it, which must not wait for the garbage collector.
template <class T>
struct Handle {
  std::unique_ptr<T> object;

  T& operator*() const {
    if (!object) throw std::logic_error("this run, or its world, has ended");
    return *object;
  }
};

template <class Method>
auto on_run(Method method) {
  return [method](const Handle<Run>& run) { return std::invoke(method, *run); };
}

/// Its members must outlive the Run that refers to them.
struct PythonProgram {
  PythonModel model;
  std::vector<PythonOptimizer> optimizers;
};

void raise_from(const char* factory, const std::string& message, int status) {
  const auto error = py::module_::import("yoke._errors").attr(factory)(py::bytes(message), status);
  py::set_error(py::type::of(error), error);
}

void translate(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(std::move(thrown));
  } catch (const Stopped& stopped) {
    raise_from("for_stop", stopped.cause, stopped.status);
  } catch (const CommunicationError& error) {
    raise_from("for_communication", error.what(), 1);
  }
}

/// Slurm and yrun signal a data loader's workers too. If one died of that, PyTorch would raise an
/// exception before the rank could save. Only the rank's own TERM, with which PyTorch ends a
/// worker, keeps its effect.
void shield_worker(pid_t rank_process) {
  static pid_t rank = 0;
  rank = rank_process;
  struct sigaction action{};
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  action.sa_sigaction = [](int signal, siginfo_t* sent, void* /*context*/) {
    if (signal == SIGTERM && sent->si_pid == rank) _exit(0);
  };
  for (const int signal : {SIGTERM, SIGINT, SIGHUP, SIGUSR1, SIGUSR2}) {
    sigaction(signal, &action, nullptr);
  }
}

Handle<World> join(Device device, int timeout, bool interactive, int visible_gpus,
                   const std::string& watch_socket) {
  // Messages begin with "yoke", and not with the interpreter's name.
  program_invocation_short_name = const_cast<char*>("yoke");
  auto world = bootstrap::join_from_interpreter({device, std::chrono::seconds(timeout)},
                                                {interactive, visible_gpus, watch_socket});
  if (!world->cuda_device()) keep_freed_host_memory();
  return {std::move(world)};
}

void bind_world(py::module_& module) {
  using Self = Handle<World>;
  py::enum_<Device>(module, "Device")
      .value("auto", Device::automatic)
      .value("cuda", Device::cuda)
      .value("cpu", Device::cpu);
  py::class_<Self>(module, "World")
      .def(py::init(&join), WithoutGil())
      .def("rank", [](Self& world) { return (*world).rank(); })
      .def("size", [](Self& world) { return (*world).size(); })
      .def("cuda_device", [](Self& world) { return (*world).cuda_device(); })
      .def(
          "say", [](Self& world, const std::string& line) { (*world).say(line); }, WithoutGil())
      .def("progress", [](Self& world) { (*world).progress(); })
      .def(
          "barrier", [](Self& world) { (*world).host().barrier(); }, WithoutGil())
      .def(
          "all_reduce",
          [](Self& world, const at::Tensor& tensor) {
            all_reduce(tensor.is_cpu() ? (*world).host() : (*world).device(), tensor);
          },
          WithoutGil())
      .def(
          "fail",
          [](Self& world, const std::string& what, bool echo) {
            bootstrap::fail_rank(*world, what, echo);
          },
          WithoutGil())
      .def("leave", [](Self& world) { world.object.reset(); }, WithoutGil());
}

void bind_options(py::module_& module) {
  using Family = data_parallel::ProgramOptimizer::Family;
  using Options = DataParallelOptions;
  py::enum_<Family>(module, "Family")
      .value("sgd", Family::sgd)
      .value("lbfgs", Family::lbfgs)
      .value("other", Family::other);
  py::enum_<Scaling>(module, "Scaling")
      .value("linear", Scaling::linear)
      .value("sqrt", Scaling::sqrt)
      .value("none", Scaling::none);
  py::class_<Options>(module, "Options")
      .def(py::init<std::int64_t, std::int64_t, std::int64_t, std::string, std::int64_t,
                    std::optional<Scaling>, std::optional<double>, bool, bool, std::int64_t,
                    std::chrono::duration<double>, bool, bool, bool>(),
           py::arg("samples"), py::arg("batch"), py::arg("epochs"), py::arg("out"),
           py::arg("global_batch"), py::arg("scaling"), py::arg("warmup_epochs"),
           py::arg("shuffle"), py::arg("drop_last"), py::arg("checkpoint_steps"),
           py::arg("checkpoint_period"), py::arg("requeue"), py::arg("compress"), py::arg("trace"));
}

Handle<Run> make_run(Handle<World>& world, PythonProgram& program,
                     const DataParallelOptions& options) {
  std::vector<data_parallel::ProgramOptimizer*> optimizers;
  optimizers.reserve(program.optimizers.size());
  for (auto& optimizer : program.optimizers) optimizers.push_back(&optimizer);
  return {std::make_unique<Run>(*world, program.model, optimizers, options)};
}

at::Tensor backward(Handle<Run>& run, const OptionalTensor& loss, bool retain_graph,
                    const OptionalTensor& scale) {
  return (*run).backward(loss.value_or(at::Tensor()), retain_graph, scale.value_or(at::Tensor()));
}

void step(Handle<Run>& run, std::size_t optimizer, bool has_closure) {
  data_parallel::Closure closure;
  if (has_closure) closure = [] { return at::Tensor(); };
  (*run).step(optimizer, closure);
}

at::Tensor train_step(Handle<Run>& run, const std::vector<at::Tensor>& inputs,
                      const DataParallel::LossFunction& loss, std::size_t loss_id,
                      std::optional<double> max_gradient_norm, bool cuda_graph) {
  return (*run).train_step(inputs, loss, loss_id, {max_gradient_norm, cuda_graph});
}

/// An all-reduce that an exception has interrupted may still write into the run, which is then
/// leaked. The ranks cannot go on from there.
void close_run(Handle<Run>& run, Handle<World>& world) {
  if ((*world).size() == 1 || !(*run).is_all_reduce_open()) return run.object.reset();
  run.object.release()->abandon();
}

void bind_run(py::module_& module) {
  using Self = Handle<Run>;
  py::class_<PythonProgram>(module, "Program")
      .def(py::init([](const py::object& model, const std::vector<py::object>& optimizers) {
        return PythonProgram{PythonModel(model), {optimizers.begin(), optimizers.end()}};
      }));
  py::class_<Self>(module, "Run")
      .def(py::init(&make_run), WithoutGil(), py::keep_alive<1, 2>(), py::keep_alive<1, 3>())
      .def("next_epoch", on_run(&Run::next_epoch), WithoutGil())
      .def("finish", on_run(&Run::finish), WithoutGil())
      .def("indices", on_run(&Run::indices))
      .def("before_batch", on_run(&Run::before_batch), WithoutGil())
      .def(
          "begin_batch", [](Self& run, bool has_one) { return (*run).begin_batch(has_one); },
          WithoutGil())
      .def("after_batches", on_run(&Run::after_batches), WithoutGil())
      .def("backward", &backward, WithoutGil())
      .def("step", &step, WithoutGil())
      .def("train_step", &train_step, WithoutGil())
      .def("log_metric",
           [](Self& run, const std::string& name, double value) { (*run).log_metric(name, value); })
      .def("steps", on_run(&Run::steps))
      .def("fraction_done", on_run(&Run::fraction_done))
      .def("batches_per_epoch", on_run(&Run::batches_per_epoch))
      .def("close", &close_run, WithoutGil());
}

}  // namespace
}  // namespace yoke::python

PYBIND11_MODULE(_core, module) {
  py::register_local_exception_translator(yoke::python::translate);
  module.attr("torch_release") = py::make_tuple(TORCH_VERSION_MAJOR, TORCH_VERSION_MINOR);
  module.def("shield_worker", &yoke::python::shield_worker);
  yoke::python::bind_world(module);
  yoke::python::bind_options(module);
  yoke::python::bind_run(module);
}
