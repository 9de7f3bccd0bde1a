#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "plait/device.hpp"

/// One `--name value` option of a program, or a switch that takes no value.
struct Option {
  std::string name;
  std::string default_value;
  std::string help;
  bool is_switch = false;
};

/// The option that `CommandLine::device` reads.
Option device_option();

/// A program's options. Where one is given twice, the last counts.
class CommandLine {
 public:
  /// Throws `std::invalid_argument` for an unknown option or a missing value.
  CommandLine(std::span<char*> arguments, const std::vector<Option>& options);

  const std::string& text(const std::string& name) const { return values_.at(name); }
  /// Whether a switch was given.
  bool has(const std::string& name) const { return !text(name).empty(); }
  /// Whether an option was given, even with an empty value.
  bool is_given(const std::string& name) const { return given_.contains(name); }
  /// Throws `std::invalid_argument` unless the value is an integer of at least `least`.
  std::int64_t integer(const std::string& name, std::int64_t least) const;
  /// Throws `std::invalid_argument` unless the value is a number.
  double number(const std::string& name) const;
  /// The option `device`, or else the best device present, which is never a software adapter.
  /// The ranks of one host take the devices of that type in turn.
  plait::Device device(int local_rank = 0) const;

 private:
  std::map<std::string, std::string> values_;
  std::set<std::string> given_;
};

/// Throws `std::invalid_argument`, calling the text `what`, unless it is an integer of at least
/// `least`.
std::int64_t parse_integer(const std::string& text, std::int64_t least, const std::string& what);

/// The body of `main`: answers `--help`, or runs `program` and reports what it throws.
int run_example(std::span<char*> arguments, const char* summary, const std::vector<Option>& options,
                void (*program)(const CommandLine&)) noexcept;
