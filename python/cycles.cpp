// Lets Python's garbage collector free cycles that pass through C++, such as that from a tensor to
// its hook and back.
//
// The collector does not track tensors, since that would slow every operation. So each full
// collection starts with a trial deletion. It supposes that all the callables which C++ holds are
// garbage, and finds the tensors that would die with them. A callable that has another owner than
// those tensors is alive after all, with all that it reaches, and the trial is repeated without it.

#include <algorithm>

#include "binding.hpp"
#include "plait/optim.hpp"
#include "plait/ownership.hpp"
#include "plait/sparse_linalg.hpp"

namespace plait::python {
namespace {

using Callables = std::vector<HeldCallable*>;

bool is_container(PyObject* object) {
  // The collector stops tracking a tuple or a dict that holds nothing but tensors.
  return PyObject_GC_IsTracked(object) != 0 || PyTuple_CheckExact(object) ||
         PyDict_CheckExact(object);
}

/// The C++ object that a Python object owns, if that is a `T`.
template <class T>
const T* owned_by(nb::handle object) {
  static const nb::handle type = nb::type<T>();
  if (!PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(type.ptr())))
    return nullptr;
  const auto [is_ready, is_owner] = nb::inst_state(object);
  return is_ready && is_owner ? nb::inst_ptr<T>(object) : nullptr;
}

bool may_own_callables(PyObject* object) {
  return owned_by<Tensor>(object) != nullptr || owned_by<Pullback>(object) != nullptr ||
         owned_by<sparse::linalg::LinearOperator>(object) != nullptr ||
         owned_by<sparse::SparseMatrix>(object) != nullptr ||
         owned_by<optim::Optimizer>(object) != nullptr;
}

void add_owner(detail::OwnershipWalk& walk, PyObject* object) {
  if (const auto* x = owned_by<Tensor>(object)) walk.add(*x);
  if (const auto* pullback = owned_by<Pullback>(object)) add_pullback(walk, pullback->function);
  if (const auto* a = owned_by<sparse::linalg::LinearOperator>(object)) add_operator(walk, *a);
  if (const auto* a = owned_by<sparse::SparseMatrix>(object)) walk.add(a->values());
  if (const auto* optimizer = owned_by<optim::Optimizer>(object)) walk.add(*optimizer);
}

/// The objects that only some callables keep alive. No Python code may run while this exists.
class Trial {
 public:
  explicit Trial(const Callables& callables) {
    // Through these, nearly every function reaches the whole heap.
    for (const auto [name, imported] : nb::borrow<nb::dict>(PyImport_GetModuleDict())) {
      if (PyModule_Check(imported.ptr()))
        modules_.insert({imported.ptr(), PyModule_GetDict(imported.ptr())});
    }
    for (const HeldCallable* held : callables) pending_.push_back(held->object);
    follow_pending([&](PyObject* object) {
      if (!is_of_interest(object)) return false;
      const auto [entry, is_new] = dead_.try_emplace(object, Py_REFCNT(object));
      --entry->second;
      return is_new;
    });
    for (const auto& [object, other_references] : dead_) {
      if (other_references != 0) pending_.push_back(object);
    }
    revive_pending();
  }

  /// Drops the callables that something alive owns. Returns whether there were any.
  bool revive_owned(Callables& callables) {
    Callable::Tally owned;
    {
      detail::OwnershipWalk walk;
      for (const auto& entry : dead_) add_owner(walk, entry.first);
      const Counting counting(owned);
      const auto copies = walk.copy_functions();
      // Each handle that the dead own has a copy now, and the rest have none.
      std::erase_if(callables, [&](const HeldCallable* held) {
        const std::int64_t handles = held->weak_from_this().use_count();
        if (handles > 0 && handles == 2 * owned[held]) return false;
        pending_.push_back(held->object);
        return true;
      });
    }
    const bool has_revived = !pending_.empty();
    revive_pending();
    return has_revived;
  }

  bool awaits_finalizers() const {
    return std::ranges::any_of(dead_, [](const auto& entry) {
      return PyType_GetSlot(Py_TYPE(entry.first), Py_tp_finalize) != nullptr &&
             PyObject_GC_IsFinalized(entry.first) == 0;
    });
  }

 private:
  struct Counting {
    explicit Counting(Callable::Tally& tally) { Callable::tally = &tally; }
    Counting(const Counting&) = delete;
    Counting& operator=(const Counting&) = delete;
    ~Counting() { Callable::tally = nullptr; }
  };

  bool is_of_interest(PyObject* object) const {
    return may_own_callables(object) || (is_container(object) && !modules_.contains(object));
  }

  /// Calls `enters` with each pending object, and with the referents of those for which it is true.
  template <class Enters>
  void follow_pending(const Enters& enters) {
    const visitproc add = [](PyObject* referent, void* pending) {
      try {
        static_cast<std::vector<PyObject*>*>(pending)->push_back(referent);
      } catch (const std::bad_alloc&) {
        return -1;
      }
      return 0;
    };
    while (!pending_.empty()) {
      PyObject* object = pending_.back();
      pending_.pop_back();
      if (!enters(object) || !is_container(object)) continue;
      const auto traverse =
          reinterpret_cast<traverseproc>(PyType_GetSlot(Py_TYPE(object), Py_tp_traverse));
      if (traverse(object, add, &pending_) != 0) throw std::bad_alloc();
    }
  }

  void revive_pending() {
    follow_pending([&](PyObject* object) { return dead_.erase(object) > 0; });
  }

  std::unordered_set<PyObject*> modules_;
  /// With the number of references to each that come from elsewhere.
  std::unordered_map<PyObject*, Py_ssize_t> dead_;
  std::vector<PyObject*> pending_;
};

/// Garbage that poses as the owner of the dead callables. The collector then frees them as it does
/// any cycle, after it has cleared weak references and run finalizers.
struct DeadCallables {
  static DeadCallables& of(PyObject* self) { return *nb::inst_ptr<DeadCallables>(self); }

  static int traverse(PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    Py_VISIT(of(self).itself.ptr());
    if (of(self).is_withdrawn) return 0;
    for (const auto& held : of(self).callables) Py_VISIT(held->object);
    return 0;
  }

  /// A finalizer may save a tensor, which the collector cannot see. The next trial will.
  static void finalize(PyObject* self) { of(self).is_withdrawn = of(self).awaits_finalizers; }

  static int clear(PyObject* self) {
    if (!std::exchange(of(self).is_withdrawn, true)) {
      for (const auto& held : of(self).callables)
        drop_reference(std::exchange(held->object, nullptr));
    }
    of(self).itself.reset();
    return 0;
  }

  std::vector<std::shared_ptr<HeldCallable>> callables{};
  bool awaits_finalizers = false;
  bool is_withdrawn = false;
  nb::object itself{};
};

void find_dead_callables(std::string_view phase, const nb::dict& details) {
  constexpr int oldest_generation = 2;
  if (phase != "start" || nb::cast<int>(details["generation"]) < oldest_generation) return;
  Callables callables;
  std::ranges::copy_if(HeldCallable::all(), std::back_inserter(callables),
                       [](const HeldCallable* held) { return held->object != nullptr; });
  if (callables.empty()) return;
  Trial trial(callables);
  while (trial.revive_owned(callables)) {
    if (callables.empty()) return;
  }
  DeadCallables dead{.awaits_finalizers = trial.awaits_finalizers()};
  for (HeldCallable* held : callables) dead.callables.push_back(held->shared_from_this());
  const nb::object garbage = nb::cast(std::move(dead));
  DeadCallables::of(garbage.ptr()).itself = garbage;
}

}  // namespace

void bind_cycles(nb::module_& m) {
  static const std::array slots{
      PyType_Slot{Py_tp_traverse, reinterpret_cast<void*>(DeadCallables::traverse)},
      PyType_Slot{Py_tp_finalize, reinterpret_cast<void*>(DeadCallables::finalize)},
      PyType_Slot{Py_tp_clear, reinterpret_cast<void*>(DeadCallables::clear)},
      PyType_Slot{},
  };
  // The class has no use in Python, and would put its finalizer in the stubs.
  nb::class_<DeadCallables>(m, "_DeadCallables", nb::type_slots(slots.data())).release();
  nb::delattr(m, "_DeadCallables");
  nb::module_::import_("gc")
      .attr("callbacks")
      .attr("append")(nb::cpp_function(find_dead_callables));
}

}  // namespace plait::python
