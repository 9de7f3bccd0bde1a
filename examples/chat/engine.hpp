#pragma once

#include <bit>
#include <deque>

#include "model.hpp"

/// Why an answer ended.
enum class End : std::uint8_t { stop, max_tokens, full_context, full_cache };

struct Request {
  Tokens tokens;
  int64_t max_tokens;
  std::function<void(Token)> on_token = [](Token) {};
  std::function<void(End)> on_end = [](End) {};
};

struct EngineOptions {
  /// The most requests that run at once, the most tokens of one, and the most of all together.
  int64_t batch = 1, context = 0, cache = 0;
  pl::DType cache_dtype{};
  nn::SampleOptions sampling{};
  Tokens stops{};
};

/// Answers requests by continuous batching: each step of the model serves all that are running,
/// and one that ends makes room for the next at once.
class Engine {
 public:
  Engine(const Model& model, EngineOptions options) : model_(model), options_(std::move(options)) {
    for (int64_t page = pages_for(options_.cache); page > 0; --page) free_pages_.push_back(page);
  }
  Engine(const Engine&) = delete;

  void submit(Request request) {
    if (std::ranges::max(request.tokens) >= model_.config.vocabulary)
      fail("the prompt has a token beyond the model's vocabulary");
    const int64_t length = std::ssize(request.tokens);
    const int64_t room = std::min(options_.context, options_.cache) - length;
    const End full = options_.cache < options_.context ? End::full_cache : End::full_context;
    if (room <= 0) return request.on_end(full);
    const int64_t limit = length + std::min(request.max_tokens, room);
    const End end = request.max_tokens <= room ? End::max_tokens : full;
    waiting_.push_back(std::make_shared<Sequence>(Sequence{std::move(request), limit, end}));
  }

  /// Starts a step, and while it runs reports the tokens of the one before. Returns whether there
  /// is more to do.
  bool step() {
    admit();
    if (const auto earlier = std::exchange(unread_, launch())) collect(*earlier);
    return unread_ || !waiting_.empty();
  }

  int64_t waiting() const { return std::ssize(waiting_); }

 private:
  using Numbers = std::vector<std::int32_t>;
  using CompiledStep = pl::CompiledAs<Tensor, const Tensor&, int64_t, int64_t, bool>;
  struct Sequence : Request {
    /// The length at which it ends, and why.
    int64_t limit;
    End end_at_limit;
    Numbers pages{};
    /// How many of its tokens are in the cache.
    int64_t cached = 0;
  };
  /// A step on the device, with the sequence and the position that each row's token belongs to.
  struct Step {
    pl::Event finished;
    Tensor sampled{};
    std::vector<std::pair<std::weak_ptr<Sequence>, int64_t>> places{};
  };

  static int64_t pages_for(int64_t tokens) { return (tokens + page_size - 1) / page_size; }
  static int64_t power_above(int64_t n) { return std::bit_ceil<std::uint64_t>(n); }

  /// A request starts once all the pages that it may need are free, so it never has to give way.
  void admit() {
    while (!waiting_.empty() && std::ssize(running_) < options_.batch &&
           pages_for(waiting_.front()->limit) <= std::ssize(free_pages_)) {
      Sequence& sequence = *running_.emplace_back(std::move(waiting_.front()));
      waiting_.pop_front();
      sequence.pages.assign(free_pages_.rbegin(), free_pages_.rbegin() + pages_for(sequence.limit));
      free_pages_.resize(free_pages_.size() - sequence.pages.size());
      // These are the pages of the request that ended last, so the start that they share is cached.
      const auto differs = std::ranges::mismatch(sequence.tokens, freed_tokens_).in1;
      sequence.cached = std::min(differs, sequence.tokens.end() - 1) - sequence.tokens.begin();
      freed_tokens_.clear();
    }
  }

  /// Each size of step is compiled once, so sizes are few: a little work is padded to a power of
  /// two, and more is cut into several.
  int64_t mixed_size(int64_t pending) const {
    if (pending <= 64) return std::max<int64_t>(power_above(pending), 16);
    return std::min<int64_t>(power_above(pending + 1) / 2,
                             model_.device.type() == "cuda" ? 2048 : 512);
  }

  /// Queues a step. It is mixed if it has part of a prompt, and not just a token of each sequence.
  std::optional<Step> launch() {
    auto active = running_;
    std::erase_if(active, [](const auto& s) { return std::ssize(s->tokens) == s->limit; });
    if (active.empty()) return std::nullopt;
    int64_t pending = 0;
    for (const auto& sequence : active) pending += std::ssize(sequence->tokens) - sequence->cached;
    const bool is_mixed = pending > std::ssize(active);
    const int64_t size = is_mixed ? mixed_size(pending) : power_above(pending);
    const int64_t rows = !is_mixed ? size : active.size() == 1 ? 1 : options_.batch;

    // Spare rows have the length 0. Spare tokens belong to one more such row, and write to page 0.
    Numbers tokens(size), positions(size), slots(size), table((rows + 1) * table_width_);
    Numbers lengths(rows + 1), starts(rows + 2, size), wanted(rows);
    Step step{pl::Event(model_.device)};
    int64_t used = 0;
    for (int64_t row = 0; row <= rows; ++row) {
      starts[row] = used;
      if (row >= std::ssize(active) || used == size) continue;
      Sequence& sequence = *active[row];
      for (int64_t& at = sequence.cached; at < std::ssize(sequence.tokens) && used < size;
           ++at, ++used) {
        tokens[used] = sequence.tokens[at];
        positions[used] = at;
        slots[used] = sequence.pages[at / page_size] * page_size + at % page_size;
      }
      std::ranges::copy(sequence.pages, &table[row * table_width_]);
      lengths[row] = sequence.cached;
      wanted[row] = used - 1;
      if (sequence.cached < std::ssize(sequence.tokens)) continue;  // More of its prompt follows.
      step.places.emplace_back(active[row], sequence.cached);
      sequence.tokens.push_back(model_.config.vocabulary + row);
    }
    Numbers plan;  // One copy to the device is faster than seven.
    for (const Numbers* part : {&tokens, &positions, &slots, &table, &lengths, &starts, &wanted})
      plan.insert(plan.end(), part->begin(), part->end());
    const Tensor uploaded = pl::asarray(plan).to_device(model_.device, {.non_blocking = true});
    step.sampled = (is_mixed ? mixed_step_ : decoding_step_)(uploaded, size, rows, is_mixed);
    step.finished.record();
    return step;
  }

  /// The work of a step, which is compiled.
  Tensor run(const Tensor& plan, int64_t size, int64_t rows, bool is_mixed) const {
    int64_t read = 0;
    const auto next = [&](int64_t n) {
      return pl::narrow(plan, 0, std::exchange(read, read + n), n);
    };
    const auto sequences = pl::slice(0, is_mixed ? rows + 1 : rows);
    Batch batch{.tokens = token_table_[next(size)],
                .positions = next(size),
                .slots = next(size),
                .page_table = next((rows + 1) * table_width_).reshape({rows + 1, -1})[sequences],
                .lengths = next(rows + 1)[sequences]};
    if (is_mixed) {
      batch.starts = next(rows + 2);
      batch.wanted = next(rows);
    }
    Tensor sampled = nn::sample(model_(batch, cache_), options_.sampling);
    pl::narrow(token_table_, 0, model_.config.vocabulary, rows).assign(sampled);
    return sampled;
  }

  /// A stream of its own waits for this step alone, and not for the one that was queued after it.
  std::vector<int64_t> read(const Step& step) const {
    const pl::StreamScope scope(reader_);
    step.finished.wait();
    return step.sampled.to_vector<int64_t>();
  }

  void collect(const Step& step) {
    const std::vector<int64_t> sampled = read(step);
    for (std::size_t row = 0; row < step.places.size(); ++row) {
      const std::shared_ptr<Sequence> sequence = step.places[row].first.lock();
      if (!sequence) continue;  // It had ended, unknown to the host, when this step began.
      const int64_t position = step.places[row].second;
      const Token token = sequence->tokens[position] = sampled[row];
      const bool stops = std::ranges::count(options_.stops, token) > 0;
      if (!stops) sequence->on_token(token);
      if (!stops && position + 1 < sequence->limit) continue;
      std::erase(running_, sequence);
      free_pages_.insert(free_pages_.end(), sequence->pages.rbegin(), sequence->pages.rend());
      freed_tokens_.assign(sequence->tokens.begin(), sequence->tokens.begin() + sequence->cached);
      sequence->on_end(stops ? End::stop : sequence->end_at_limit);
    }
  }

  const Model& model_;
  const EngineOptions options_;
  const int64_t table_width_ = pages_for(options_.context);
  const std::vector<Pages> cache_ =
      model_.make_cache(1 + pages_for(options_.cache), options_.cache_dtype);
  /// Entry i is token i. Past the vocabulary come the tokens of the latest step, so that the next
  /// one can name them before the host has seen them.
  const Tensor token_table_ =
      pl::arange(model_.config.vocabulary + power_above(options_.batch), {.device = model_.device});
  /// A compiled function keeps its 16 latest sizes, so each kind of step has its own.
  const CompiledStep decoding_step_{std::bind_front(&Engine::run, this)};
  const CompiledStep mixed_step_{std::bind_front(&Engine::run, this)};
  const pl::Stream reader_{model_.device};
  std::deque<std::shared_ptr<Sequence>> waiting_, running_;
  std::optional<Step> unread_;
  /// A stack, whose top pages still hold the keys and values of `freed_tokens_`.
  Numbers free_pages_;
  Tokens freed_tokens_;
};
