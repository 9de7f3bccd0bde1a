#include "plait/compile.hpp"

#include "compile/specialization.hpp"
#include "ops/blocks/blocks.hpp"

namespace plait {

using detail::BlockTensors;
using detail::compiler::Specialization;

struct Compiled::State {
  static constexpr std::size_t most_signatures = 16;
  struct Entry {
    std::shared_ptr<Specialization> specialization;
    std::shared_ptr<void> tag;
    Numbers numbers;
    // A specialization sees block tensors as their bytes.
    BlockTensors block_arguments;
    BlockTensors block_results;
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

  std::shared_ptr<Entry> trace(const Tensors& arguments, const Numbers& numbers, const BlockTensors& blocks) const {
    auto traced = std::make_shared<Entry>();
    traced->numbers = numbers;
    traced->block_arguments = blocks;
    const auto keeping_tag = [&](const Tensors& placeholders) {
      TaggedTensors results = f(blocks.as_blocks(placeholders), numbers);
      traced->tag = std::move(results.tag);
      traced->block_results = BlockTensors(results.tensors);
      return traced->block_results.as_bytes(std::move(results.tensors));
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
  const BlockTensors blocks(arguments);
  const Tensors with_bytes = blocks.empty() ? Tensors() : blocks.as_bytes(arguments);
  const Tensors& given = blocks.empty() ? arguments : with_bytes;
  // This repeats only if another thread sets or clears a gradient during the trace.
  while (true) {
    const State::List known = state_->known();
    for (const auto& candidate : known) {
      if (candidate->numbers != numbers || candidate->block_arguments != blocks) continue;
      std::optional<Tensors> results = candidate->specialization->replay(given);
      if (!results) continue;
      if (candidate != known.front()) state_->put_first(candidate);
      return {candidate->block_results.as_blocks(*std::move(results)), candidate->tag};
    }
    const std::shared_ptr<State::Entry> traced = state_->trace(given, numbers, blocks);
    std::optional<Tensors> results = traced->specialization->run_first(given);
    state_->put_first(traced);
    if (results) return {traced->block_results.as_blocks(*std::move(results)), traced->tag};
  }
}

std::string Compiled::explain() const {
  const State::List known = state_->known();
  return known.empty() ? "not called yet\n" : known.front()->specialization->explain();
}

}  // namespace plait
