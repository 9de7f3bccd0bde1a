#include "plait/compile.hpp"

#include "compile/specialization.hpp"

namespace plait {

using detail::compiler::Specialization;

struct Compiled::State {
  static constexpr std::size_t most_signatures = 16;
  struct Entry {
    std::shared_ptr<Specialization> specialization;
    std::shared_ptr<void> tag;
    Numbers numbers;
  };
  using List = std::vector<std::shared_ptr<Entry>>;

  // Matching, tracing and dropping may all wait for Python's lock, so none happens under this one.
  List known() {
    const std::scoped_lock lock(mutex);
    return entries;
  }

  void put_first(const std::shared_ptr<Entry>& used) {
    List old = known();
    List dropped;
    std::ranges::copy_if(old, std::back_inserter(dropped), [&](const auto& entry) {
      return entry == used || entry->specialization->is_obsolete();
    });
    const std::scoped_lock lock(mutex);
    for (const auto& entry : dropped) std::erase(entries, entry);
    entries.insert(entries.begin(), used);
    if (entries.size() <= most_signatures) return;
    old.push_back(std::move(entries.back()));
    entries.pop_back();
  }

  std::shared_ptr<Entry> trace(const Tensors& arguments, const Numbers& numbers) const {
    auto traced = std::make_shared<Entry>();
    traced->numbers = numbers;
    const auto keeping_tag = [&](const Tensors& placeholders) {
      TaggedTensors results = f(placeholders, numbers);
      traced->tag = std::move(results.tag);
      return std::move(results.tensors);
    };
    traced->specialization = Specialization::trace(keeping_tag, arguments);
    return traced;
  }

  FunctionOfNumbers f;
  std::mutex mutex{};
  /// The most recently used comes first.
  List entries{};
};

Compiled::Compiled(Function f) : Compiled(detail::with_null_tag(std::move(f))) {}
Compiled::Compiled(TaggedFunction f)
    : Compiled(FunctionOfNumbers(
          [f = std::move(f)](const Tensors& arguments, const Numbers&) { return f(arguments); })) {}
Compiled::Compiled(FunctionOfNumbers f) : state_(new State{std::move(f)}) {}

TaggedTensors Compiled::call(const Tensors& arguments, const Numbers& numbers) const {
  // Called from a function that is being traced, this one becomes part of that trace.
  if (detail::Trace::current() != nullptr) return state_->f(arguments, numbers);
  // This repeats only if another thread sets or clears a gradient during the trace.
  while (true) {
    const State::List known = state_->known();
    for (const auto& candidate : known) {
      if (candidate->numbers != numbers) continue;
      std::optional<Tensors> results = candidate->specialization->replay(arguments);
      if (!results) continue;
      if (candidate != known.front()) state_->put_first(candidate);
      return {*std::move(results), candidate->tag};
    }
    const std::shared_ptr<State::Entry> traced = state_->trace(arguments, numbers);
    std::optional<Tensors> results = traced->specialization->run_first(arguments);
    state_->put_first(traced);
    if (results) return {*std::move(results), traced->tag};
  }
}

std::string Compiled::explain() const {
  const State::List known = state_->known();
  return known.empty() ? "not called yet\n" : known.front()->specialization->explain();
}

}  // namespace plait
