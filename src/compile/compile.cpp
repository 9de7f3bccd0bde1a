#include "plait/compile.hpp"

#include <iostream>

#include "compile/retracing.hpp"
#include "compile/specialization.hpp"
#include "core/scoped_value.hpp"
#include "ops/blocks/blocks.hpp"

namespace plait {
namespace detail {

using compiler::Specialization;

struct Traces::State {
  struct Entry {
    std::shared_ptr<Specialization> specialization;
    std::shared_ptr<void> tag;
    std::vector<std::uint64_t> words;
    FloatProgram floats;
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
    if (std::ssize(entries) <= max_signatures) return;
    old.push_back(std::move(entries.back()));
    entries.pop_back();
  }

  std::shared_ptr<Entry> trace(const FlatFunction& f, const Tensors& tensors,
                               std::span<const double> floats, const BlockTensors& blocks) const {
    auto traced = std::make_shared<Entry>();
    traced->block_arguments = blocks;
    // The backward pass is traced after `f` has returned, and may use the floats too.
    std::optional<FloatArguments> variables;
    const auto keeping_tag = [&](const Tensors& placeholders) {
      TaggedTensors results =
          f(blocks.as_blocks(placeholders), variables.emplace(floats).arguments());
      traced->tag = std::move(results.tag);
      traced->block_results = BlockTensors(results.tensors);
      return traced->block_results.as_bytes(std::move(results.tensors));
    };
    traced->specialization = Specialization::trace(keeping_tag, tensors, memory);
    if (variables) traced->floats = std::move(*variables).finish();
    return traced;
  }

  void warn_if_retracing(const FlatArguments& arguments, const Entry& traced) {
    compiler::TracedArguments now(arguments, traced.floats);
    const std::scoped_lock lock(mutex);
    if (trace_count++ == max_signatures) {
      std::clog << text("plait: a compiled function has been traced ", trace_count,
                        " times, last since ", now.change_since(latest),
                        "; keep to fewer signatures, or raise max_signatures\n");
    }
    latest = std::move(now);
  }

  std::int64_t max_signatures;
  bool warns;
  compiler::FunctionMemory memory{};
  std::mutex mutex{};
  /// The most recently used comes first.
  List entries{};
  std::int64_t trace_count = 0;
  compiler::TracedArguments latest{};
};

Traces::Traces(std::int64_t max_signatures, bool warns) : state_(new State{max_signatures, warns}) {
  if (max_signatures < 1)
    fail<ValueError>("compile", "max_signatures is ", max_signatures, " but must be at least 1");
}

TaggedTensors Traces::call(const FlatArguments& arguments, const FlatFunction& f) const {
  // Called from a function that is being traced, this one becomes part of that trace.
  if (Trace::current() != nullptr) return f(arguments.tensors, arguments.floats);
  const BlockTensors blocks(arguments.tensors);
  const Tensors with_bytes = blocks.empty() ? Tensors() : blocks.as_bytes(arguments.tensors);
  const Tensors& given = blocks.empty() ? arguments.tensors : with_bytes;
  std::vector<double> floats;
  floats.reserve(arguments.floats.size());
  for (const Scalar& x : arguments.floats) floats.push_back(x.to<double>());
  const auto run = [&](const State::Entry& entry, auto how) -> std::optional<TaggedTensors> {
    const std::optional<std::vector<double>> values = entry.floats.evaluate(floats);
    if (!values) return std::nullopt;
    const ScopedValue<const std::vector<double>*> replayed(FloatProgram::replayed, &*values);
    std::optional<Tensors> results = std::invoke(how, *entry.specialization, given);
    if (!results) return std::nullopt;
    return TaggedTensors{entry.block_results.as_blocks(*std::move(results)), entry.tag};
  };
  // This repeats only if another thread sets or clears a gradient during the trace.
  while (true) {
    const State::List known = state_->known();
    for (const auto& candidate : known) {
      if (candidate->words != arguments.words || candidate->block_arguments != blocks) continue;
      std::optional<TaggedTensors> results = run(*candidate, &Specialization::replay);
      if (!results) continue;
      if (candidate != known.front()) state_->put_first(candidate);
      return *std::move(results);
    }
    const std::shared_ptr<State::Entry> traced = state_->trace(f, given, floats, blocks);
    traced->words = arguments.words;
    if (state_->warns) state_->warn_if_retracing(arguments, *traced);
    std::optional<TaggedTensors> results = run(*traced, &Specialization::run_first);
    state_->put_first(traced);
    if (results) return *std::move(results);
  }
}

void Traces::forget(const std::vector<std::uint64_t>& words) const {
  // These outlive the lock.
  const State::List old = state_->known();
  const std::scoped_lock lock(state_->mutex);
  std::erase_if(state_->entries, [&](const auto& entry) { return entry->words == words; });
}

std::string Traces::explain() const {
  const State::List known = state_->known();
  return known.empty() ? "not called yet\n" : known.front()->specialization->explain();
}

Scalar combine_floats(const Scalar& a, const Scalar& b, double (*operation)(double, double)) {
  FloatArguments* floats = FloatArguments::current();
  const std::optional<Scalar> varying =
      floats != nullptr ? floats->combine(a, b, operation) : std::nullopt;
  return varying ? *varying : operation(a.to<double>(), b.to<double>());
}

}  // namespace detail

Compiled::Compiled(Function f, const CompileOptions& options)
    : Compiled(detail::with_null_tag(std::move(f)), options) {}

Compiled::Compiled(TaggedFunction f, const CompileOptions& options)
    : traces_(options.max_signatures, /*warns=*/true),
      f_(std::make_shared<detail::FlatFunction>(
          [f = std::move(f)](const Tensors& arguments, const std::vector<Scalar>& /*floats*/) {
            return f(arguments);
          })) {}

TaggedTensors Compiled::call_tagged(const Tensors& arguments) const {
  detail::FlatArguments flat;
  flat.tensors = arguments;
  while (flat.ends.size() < arguments.size()) flat.ends.push_back({flat.ends.size() + 1, 0, 0});
  return traces_.call(flat, *f_);
}

}  // namespace plait
