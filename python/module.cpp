#include <map>

#include "binding.hpp"
#include "plait/runtime.hpp"

namespace plait::python {

const char* docstring(nb::handle scope, const char* name) {
  static const std::map<std::string, const char*> comments{
#include "docstrings.inc"
  };
  auto owner = nb::cast<std::string>(scope.attr("__name__"));
  owner.erase(0, owner.rfind('.') + 1);
  if (owner.starts_with('_')) owner.erase(0, 1);
  const auto found = comments.find((owner == "core" ? "" : owner) + '.' + name);
  return found == comments.end() ? "" : found->second;
}

void translate_error(const std::exception_ptr& error, void* /*payload*/) {
  // A message may quote bytes of a file, which need not be UTF-8.
  const auto message = [](const Error& e) {
    return nb::steal(
        PyUnicode_DecodeUTF8(e.what(), std::ssize(std::string_view(e.what())), "replace"));
  };
  try {
    std::rethrow_exception(error);
  } catch (const ValueError& e) {
    PyErr_SetObject(PyExc_ValueError, message(e).ptr());
  } catch (const TypeError& e) {
    PyErr_SetObject(PyExc_TypeError, message(e).ptr());
  } catch (const IndexError& e) {
    PyErr_SetObject(PyExc_IndexError, message(e).ptr());
  } catch (const MemoryError& e) {
    PyErr_SetObject(PyExc_MemoryError, message(e).ptr());
  } catch (const OSError& e) {
    PyErr_SetObject(PyExc_OSError, nb::make_tuple(e.code(), message(e)).ptr());
  }
}

namespace {

/// Gives the type of `function` a `__signature__`. nanobind's types refuse new attributes, but
/// under `NB_DOMAIN` no other extension shares them.
void add_signatures(nb::handle function, bool is_bound) {
  const auto getter = nb::cpp_function([is_bound](nb::handle self) {
    return nb::module_::import_("plait._signatures")
        .attr("signature_of")(self, "is_bound"_a = is_bound);
  });
  const nb::object attributes = nb::steal(PyObject_GenericGetDict(function.type().ptr(), nullptr));
  attributes["__signature__"] = nb::builtins()["property"](getter);
  PyType_Modified(reinterpret_cast<PyTypeObject*>(function.type().ptr()));
}

}  // namespace

}  // namespace plait::python

NB_MODULE(_core, m) {
  using namespace plait::python;
  nb::set_leak_warnings(false);  // Tensors in global variables outlive the module, as they may.
  nb::register_exception_translator(translate_error);
  plait::set_interrupt_check([] {
    const GilAcquire locked;
    check_signals();
  });
  wait_for_threads_at_fork_and_exit();
  m.attr("_version") = PLAIT_VERSION;
  m.def("_docstring", docstring);

  bind_runtime(m);
  TensorClass tensor = bind_tensor(m);
  bind_interop(m, tensor);
  bind_creation(m);
  bind_elementwise(m, tensor);
  bind_manipulation(m, tensor);
  bind_reductions(m, tensor);
  bind_sorting(m);
  bind_statistics(m);
  bind_numeric(m);
  bind_special(m);
  bind_transforms(m, tensor);
  bind_quant(m);
  bind_blocks(m);
  bind_sparse24(m);
  bind_packed(m);
  bind_checkpoints(m);
  bind_sparse(m);
  bind_nn(m);
  bind_normalization(m);
  bind_losses(m);
  bind_attention(m);
  bind_pooling(m);
  bind_fft(m);
  bind_distributed(m);
  bind_random(m);
  bind_layers(m);
  bind_optim(m);
  bind_io(m);
  bind_linalg(m);
  bind_sparse_linalg(m);
  bind_cycles(m);
  add_signatures(nb::getattr(m, "sum"), false);
  add_signatures(nb::getattr(tensor, "sum"), false);
  add_signatures(nb::getattr(nb::cast(plait::Tensor()), "sum"), true);
}
