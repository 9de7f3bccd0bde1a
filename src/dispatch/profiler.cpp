#include "dispatch/profiler.hpp"

#include <iomanip>
#include <iostream>
#include <utility>

#include "plait/profile.hpp"
#include "platform/errors.hpp"

namespace plait {
namespace detail {
namespace {

struct Active {
  static Active& instance() {
    static auto& active = *new Active();
    return active;
  }

  std::mutex mutex;
  std::shared_ptr<Profiler> profiler;
};

std::string describe(Arrays arrays) {
  constexpr std::size_t most_shown = 8;
  std::string shown;
  for (const Array* array : arrays.first(std::min(arrays.size(), most_shown)))
    shown += text(shown.empty() ? "" : ", ", array->dtype, ' ', array->shape);
  return arrays.size() > most_shown ? shown + ", ..." : shown;
}

std::string json_string(std::string_view raw) {
  std::string quoted = "\"";
  for (const char c : raw) {
    const bool is_plain = c != '"' && c != '\\' && static_cast<unsigned char>(c) >= ' ';
    quoted += is_plain ? std::string(1, c)
                       : text("\\u", std::hex, std::setw(4), std::setfill('0'), int{c});
  }
  return quoted + '"';
}

/// Writes the events of a Chrome trace, in which each track is a thread.
class TraceWriter {
 public:
  void add(const std::string& track, const std::string& fields, double begin, double end) {
    const auto [entry, is_new] = tracks_.try_emplace(track, tracks_.size() + 1);
    const std::string place = text(R"("pid":1,"tid":)", entry->second);
    if (is_new) {
      append(text(R"("ph":"M","name":"thread_name",)", place, R"(,"args":{"name":)",
                  json_string(track), '}'));
    }
    append(text(R"("ph":"X",)", place, std::fixed, std::setprecision(3), R"(,"ts":)", begin * 1e6,
                R"(,"dur":)", (end - begin) * 1e6, ',', fields));
  }

  std::string document() const { return R"({"traceEvents":[)" + events_ + "\n]}\n"; }

 private:
  void append(const std::string& fields) {
    events_ += text(events_.empty() ? "" : ",", "\n{", fields, '}');
  }

  std::map<std::string, std::size_t> tracks_;
  std::string events_;
};

}  // namespace

std::shared_ptr<Profiler> Profiler::start(const std::filesystem::path& path) {
  Active& active = Active::instance();
  const std::scoped_lock lock(active.mutex);
  if (active.profiler) fail<ValueError>("profile", "another profile is still open");
  active.profiler = std::make_shared<Profiler>(path);
  is_active_ = true;
  return active.profiler;
}

double Profiler::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - started_).count();
}

void Profiler::find_origin(Runtime& runtime) {
  const std::scoped_lock lock(mutex_);
  if (origins_.contains(&runtime)) return;
  // An idle device reaches the mark at once.
  runtime.wait_idle();
  origins_.emplace(&runtime, Origin{seconds(), runtime.mark_time()});
}

Profiler::Span::Span(Runtime& runtime) : runtime_(runtime) {
  {
    const std::scoped_lock lock(Active::instance().mutex);
    profiler_ = Active::instance().profiler;
  }
  if (!profiler_) return;
  if (!runtime.is_host()) profiler_->find_origin(runtime);
  begin_ = profiler_->seconds();
  kernel_begin_ = mark();
}

void Profiler::Span::end(std::string_view name, const char* kind, Arrays inputs, Arrays outputs) {
  if (!profiler_) return;
  Mark kernel_end = mark();
  const double now = profiler_->seconds();
  const std::scoped_lock lock(profiler_->mutex_);
  profiler_->calls_.push_back(
      {std::string(name), kind, describe(inputs) + " -> " + describe(outputs),
       std::this_thread::get_id(), begin_, now, &runtime_, runtime_.current_stream(),
       std::move(kernel_begin_), std::move(kernel_end)});
}

void Profiler::finish() {
  {
    const std::scoped_lock lock(Active::instance().mutex);
    Active::instance().profiler = nullptr;
    is_active_ = false;
  }
  const std::scoped_lock lock(mutex_);
  TraceWriter writer;
  std::map<std::thread::id, std::size_t> threads;
  std::map<void*, std::size_t> streams{{nullptr, 0}};
  for (const Call& call : calls_) {
    const auto fields = [&](const char* category) {
      return text(R"("name":)", json_string(call.name), R"(,"cat":")", category,
                  R"(","args":{"primitive":)", json_string(call.kind), R"(,"operands":)",
                  json_string(call.operands), '}');
    };
    const std::size_t thread = threads.try_emplace(call.thread, threads.size()).first->second;
    Runtime& runtime = *call.runtime;
    writer.add(text("thread ", thread), fields(runtime.is_host() ? "kernel" : "launch"), call.begin,
               call.end);
    if (runtime.is_host()) continue;
    const std::size_t stream = streams.try_emplace(call.stream, streams.size()).first->second;
    const Origin& origin = origins_.at(&runtime);
    const double begin =
        origin.seconds + runtime.seconds_between(origin.mark.get(), call.kernel_begin.get());
    writer.add(text(runtime.device(), " stream ", stream), fields("kernel"), begin,
               begin + runtime.seconds_between(call.kernel_begin.get(), call.kernel_end.get()));
  }
  file_.write(writer.document());
  file_.commit(/*durable=*/false);
}

}  // namespace detail

Profile::Profile(const std::filesystem::path& path) : profiler_(detail::Profiler::start(path)) {}

Profile::~Profile() {
  try {
    finish();
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
  }
}

void Profile::finish() {
  if (const auto profiler = std::exchange(profiler_, nullptr)) profiler->finish();
}

}  // namespace plait
