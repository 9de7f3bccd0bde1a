// `plait/distributed.py` adds the `with` block of `no_sync`.

#include "plait/distributed.hpp"

#include "options.hpp"

namespace plait::python {
namespace {

using namespace plait::distributed;

void bind_calls(nb::class_<Communicator>& comm) {
  const auto def_both = [&](const std::string& name, auto waiting, auto starting,
                            const auto&... arguments) {
    def(comm, name.c_str(), waiting, arguments...);
    def(comm, (name + "_async").c_str(), starting, arguments...);
  };
  const auto with_op = [](auto method) {
    return [method](const Communicator& self, const Tensor& x, std::string_view op) {
      return (self.*method)(x, {op});
    };
  };
  using C = Communicator;
  const auto x = "x"_a;
  const auto op = "op"_a = "sum";
  def_both("all_reduce", with_op(&C::all_reduce), with_op(&C::all_reduce_async), x, op);
  def_both("reduce_scatter", with_op(&C::reduce_scatter), with_op(&C::reduce_scatter_async), x, op);
  def_both("broadcast", &C::broadcast, &C::broadcast_async, x, "root"_a = 0);
  def_both("all_gather", &C::all_gather, &C::all_gather_async, x);
  def_both("all_to_all", &C::all_to_all, &C::all_to_all_async, x);
  def_both("shift", &C::shift, &C::shift_async, x, "offset"_a = 1);
  def_both("send", &C::send, &C::send_async, x, "destination"_a);
  def_both("recv", &C::recv, &C::recv_async, "like"_a, "source"_a);
}

void bind_communicator(nb::module_& m) {
  nb::class_<Pending> pending(m, "Pending", docstring(m, "Pending"));
  def(pending, "wait", &Pending::wait);

  nb::class_<Communicator> comm(m, "Communicator", docstring(m, "Communicator"));
  comm.def_prop_ro("rank", &Communicator::rank, docstring(comm, "rank"))
      .def_prop_ro("local_rank", &Communicator::local_rank, docstring(comm, "local_rank"))
      .def_prop_ro("size", &Communicator::size, docstring(comm, "size"))
      .def("__repr__", [](const Communicator& self) {
        return "Communicator(rank=" + std::to_string(self.rank()) +
               ", size=" + std::to_string(self.size()) + ')';
      });
  def(
      comm, "transport",
      [](const Communicator& self, const DeviceArgument& device) {
        return self.transport(resolve_or_cpu(device));
      },
      "device"_a = nb::none());
  def(comm, "split", &Communicator::split, "color"_a, "key"_a = 0);
  def(comm, "two_level", &Communicator::two_level, "host"_a = nb::none());
  def(comm, "barrier", &Communicator::barrier);
  bind_calls(comm);
  def(m, "init", spread<3>(init), "backend"_a = nb::none(), nb::kw_only(),
      "timeout"_a = InitOptions().timeout, "check"_a = false);
}

void bind_mesh(nb::module_& m) {
  nb::class_<Mesh> mesh(m, "Mesh", docstring(m, "Mesh"));
  mesh.def(
          "__init__",
          [](Mesh* self, const Communicator& comm, optional<int> data, int tensor, int pipeline,
             int expert) { new (self) Mesh(comm, {data, tensor, pipeline, expert}); },
          "comm"_a, nb::kw_only(), "data"_a = nb::none(), "tensor"_a = 1, "pipeline"_a = 1,
          "expert"_a = 1, Unlocked(), docstring(mesh, "Mesh"))
      .def_ro("data", &Mesh::data)
      .def_ro("tensor", &Mesh::tensor)
      .def_ro("pipeline", &Mesh::pipeline)
      .def_ro("expert", &Mesh::expert);
}

void bind_data_parallel(nb::module_& m) {
  nb::class_<DataParallel> parallel(m, "_DataParallel", docstring(m, "DataParallel"));
  parallel.def(
      "__init__",
      [](DataParallel* self, const ParameterList& params, const Communicator& comm,
         int64_t bucket_bytes) {
        const std::vector<Tensor> tensors = to_tensors(params, "DataParallel");
        const GilRelease unlocked;
        new (self) DataParallel(tensors, comm, {bucket_bytes});
      },
      "params"_a, "comm"_a, nb::kw_only(), "bucket_bytes"_a = DataParallelOptions().bucket_bytes,
      docstring(parallel, "DataParallel"));
  def(parallel, "synchronize", &DataParallel::synchronize);
  def(parallel, "remove", &DataParallel::remove);

  using Pause = Open<DataParallel::NoSync>;
  nb::class_<Pause>(m, "_NoSync")
      .def("__init__",
           [](Pause* self, const DataParallel& owner) { (new (self) Pause)->scope.emplace(owner); })
      .def("close", &Pause::close);
}

}  // namespace

void bind_distributed(nb::module_& parent) {
  nb::module_ m = parent.def_submodule("_distributed");
  bind_communicator(m);
  bind_mesh(m);
  bind_data_parallel(m);
}

}  // namespace plait::python
