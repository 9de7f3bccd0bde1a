#include "plait/compile.hpp"

#include "compile/specialization.hpp"

namespace plait {

using detail::compiler::Specialization;

struct Compiled::State {
  static constexpr std::size_t most_signatures = 16;
  struct Entry {
    std::shared_ptr<Specialization> specialization;
    std::shared_ptr<void> tag;
  };
  using List = std::vector<std::shared_ptr<Entry>>;

  // Matching, tracing and dropping may all wait for Python's lock, so none happens under this one.
  List known() {
    const std::scoped_lock lock(mutex);
    return entries;
  }

  void put_first(const std::shared_ptr<Entry>& used) {
    List old = known();
    const std::scoped_lock lock(mutex);
    std::erase(entries, used);
    entries.insert(entries.begin(), used);
    if (entries.size() <= most_signatures) return;
    old.push_back(std::move(entries.back()));
    entries.pop_back();
  }

  TaggedFunction f;
  std::mutex mutex{};
  /// The most recently used comes first.
  List entries{};
};

Compiled::Compiled(Function f) : Compiled(detail::with_null_tag(std::move(f))) {}
Compiled::Compiled(TaggedFunction f) : state_(new State{std::move(f)}) {}

TaggedTensors Compiled::call_tagged(const Tensors& arguments) const {
  // Called from a function that is being traced, this one becomes part of that trace.
  if (detail::Trace::current() != nullptr) return state_->f(arguments);
  const State::List known = state_->known();
  for (const auto& candidate : known) {
    const std::optional<Tensors> inputs = candidate->specialization->match(arguments);
    if (!inputs) continue;
    if (candidate != known.front()) state_->put_first(candidate);
    return {candidate->specialization->run(arguments, *inputs), candidate->tag};
  }
  const auto traced = std::make_shared<State::Entry>();
  const auto keeping_tag = [&](const Tensors& placeholders) {
    TaggedTensors results = state_->f(placeholders);
    traced->tag = std::move(results.tag);
    return std::move(results.tensors);
  };
  traced->specialization = Specialization::trace(keeping_tag, arguments);
  const std::optional<Tensors> inputs = traced->specialization->match(arguments);
  if (!inputs) detail::fail<ValueError>("compile", "another thread changed a gradient meanwhile");
  state_->put_first(traced);
  return {traced->specialization->run(arguments, *inputs), traced->tag};
}

std::string Compiled::explain() const {
  const State::List known = state_->known();
  return known.empty() ? "not called yet\n" : known.front()->specialization->explain();
}

}  // namespace plait
