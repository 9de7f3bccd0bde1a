#include "ops/products/einsum_subscripts.hpp"

#include "core/shape.hpp"
#include "platform/errors.hpp"

namespace plait::detail {
namespace {

/// The subscripts of one operand, or of the result.
struct Term {
  Dims letters;
  /// How many letters come before the ellipsis, if there is one.
  std::optional<std::int64_t> ellipsis;

  /// The letters, with the last `count` of `total` unnamed axes in place of the ellipsis.
  Dims labels(std::int64_t count, std::int64_t total) const {
    const std::int64_t cut = ellipsis.value_or(0);
    return joined(
        joined(Dims(letters.begin(), letters.begin() + cut), sublist(iota(total), total - count)),
        Dims(letters.begin() + cut, letters.end()));
  }
};

std::string name_of(std::int64_t label) {
  return label < max_rank ? "an axis of the ellipsis" : text('\'', static_cast<char>(label), '\'');
}

class Parser {
 public:
  Parser(std::string_view text, const std::vector<Shape>& shapes) : text_(text), shapes_(shapes) {}

  Subscripts parse() {
    const std::size_t arrow = text_.find("->");
    label_inputs(split(text_.substr(0, arrow)));
    measure_labels();
    result_.output = arrow == std::string_view::npos
                         ? implicit_output()
                         : explicit_output(read_term(text_.substr(arrow + 2)));
    return result_;
  }

 private:
  template <class... Parts>
  [[noreturn]] void reject(const Parts&... parts) const {
    fail<ValueError>("einsum", "in \"", text_, "\", ", parts...);
  }

  Term read_term(std::string_view part) const {
    Term term;
    for (std::size_t i = 0; i < part.size(); ++i) {
      const char symbol = part[i];
      if ((symbol >= 'a' && symbol <= 'z') || (symbol >= 'A' && symbol <= 'Z')) {
        term.letters.push_back(symbol);
      } else if (part.substr(i).starts_with("...")) {
        if (term.ellipsis) reject('"', part, "\" has two ellipses");
        term.ellipsis = std::ssize(term.letters);
        i += 2;
      } else if (symbol != ' ') {
        reject('\'', symbol, "' is neither a letter nor part of an ellipsis");
      }
    }
    return term;
  }

  std::vector<Term> split(std::string_view list) const {
    std::vector<Term> terms;
    for (std::size_t start = 0; start <= list.size();) {
      const std::size_t end = std::min(list.find(',', start), list.size());
      terms.push_back(read_term(list.substr(start, end - start)));
      start = end + 1;
    }
    if (terms.size() != shapes_.size()) {
      reject("there are subscripts for ", terms.size(), " operands, but ", shapes_.size(),
             " are given");
    }
    return terms;
  }

  void label_inputs(const std::vector<Term>& terms) {
    Dims unnamed;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      unnamed.push_back(std::ssize(shapes_[i]) - std::ssize(terms[i].letters));
      if (unnamed[i] < 0 || (unnamed[i] > 0 && !terms[i].ellipsis)) {
        reject("operand ", i, " has ", terms[i].letters.size(), " labels but the shape ",
               shapes_[i]);
      }
      unnamed_count_ = std::max(unnamed_count_, unnamed[i]);
    }
    for (std::size_t i = 0; i < terms.size(); ++i) {
      result_.inputs.push_back(terms[i].labels(unnamed[i], unnamed_count_));
    }
  }

  void measure_labels() {
    result_.sizes.fill(1);
    for (std::size_t i = 0; i < shapes_.size(); ++i) {
      const Dims& labels = result_.inputs[i];
      for (std::size_t axis = 0; axis < labels.size(); ++axis) {
        const std::int64_t label = labels[axis];
        const std::int64_t size = shapes_[i][axis];
        if (size != shapes_[i][std::ranges::find(labels, label) - labels.begin()]) {
          reject(name_of(label), " names axes of different sizes in operand ", i, ", which is ",
                 shapes_[i]);
        }
        std::int64_t& known = result_.sizes[label];
        if (size != 1 && known != 1 && size != known) {
          reject(name_of(label), " has size ", size, " in operand ", i, ", which is ", shapes_[i],
                 ", but size ", known, " before");
        }
        if (size != 1) known = size;
        ++uses_[label];
      }
    }
  }

  Dims implicit_output() const {
    Dims labels = iota(unnamed_count_);
    for (int label = max_rank; label < label_count; ++label) {
      if (uses_[label] == 1) labels.push_back(label);
    }
    return labels;
  }

  Dims explicit_output(const Term& term) const {
    if (unnamed_count_ > 0 && !term.ellipsis) {
      reject("the result needs an ellipsis for ", unnamed_count_, " unnamed axes");
    }
    for (const std::int64_t label : term.letters) {
      if (uses_[label] == 0) reject("no operand has the result's ", name_of(label));
      if (std::ranges::count(term.letters, label) > 1) {
        reject("the result has ", name_of(label), " twice");
      }
    }
    return term.labels(unnamed_count_, unnamed_count_);
  }

  std::string_view text_;
  const std::vector<Shape>& shapes_;
  Subscripts result_{};
  std::array<int, label_count> uses_{};
  std::int64_t unnamed_count_ = 0;
};

}  // namespace

Subscripts parse_subscripts(std::string_view text, const std::vector<Shape>& shapes) {
  return Parser(text, shapes).parse();
}

}  // namespace plait::detail
