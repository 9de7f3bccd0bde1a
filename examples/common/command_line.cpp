#include "command_line.hpp"

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>

Option device_option() {
  return {"device", "", "cpu, cuda or webgpu; by default a GPU if there is one"};
}

CommandLine::CommandLine(std::span<char*> arguments, const std::vector<Option>& options) {
  for (const Option& option : options) values_[option.name] = option.default_value;
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    const std::string argument = arguments[i];
    const std::size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    if (!flag.starts_with("--") || !values_.contains(flag.substr(2))) {
      throw std::invalid_argument("unknown option " + flag + "; see --help");
    }
    given_.insert(flag.substr(2));
    if (std::ranges::find(options, flag.substr(2), &Option::name)->is_switch) {
      if (equals != std::string::npos) throw std::invalid_argument(flag + " takes no value");
      values_[flag.substr(2)] = flag;
      continue;
    }
    if (equals == std::string::npos && ++i == arguments.size()) {
      throw std::invalid_argument(flag + " needs a value");
    }
    values_[flag.substr(2)] =
        equals == std::string::npos ? arguments[i] : argument.substr(equals + 1);
  }
}

std::int64_t CommandLine::integer(const std::string& name, std::int64_t least) const {
  return parse_integer(text(name), least, "--" + name);
}

double CommandLine::number(const std::string& name) const {
  char* end = nullptr;
  const double value = std::strtod(text(name).c_str(), &end);
  if (!text(name).empty() && *end == '\0') return value;
  throw std::invalid_argument("--" + name + " must be a number, not \"" + text(name) + '"');
}

plait::Device CommandLine::device(int local_rank) const {
  if (!text("device").empty()) return text("device");
  std::vector<plait::Device> present = plait::devices();
  const std::string_view best = present.back().type();
  std::erase_if(present, [&](plait::Device device) { return device.type() != best; });
  std::ranges::sort(present, {}, &plait::Device::index);
  return present[local_rank % present.size()];
}

std::int64_t parse_integer(const std::string& text, std::int64_t least, const std::string& what) {
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw std::invalid_argument(what + " must be an integer of at least " + std::to_string(least) +
                                ", not \"" + text + '"');
  }
  return value;
}

int run_example(std::span<char*> arguments, const char* summary, const std::vector<Option>& options,
                void (*program)(const CommandLine&)) noexcept {
  const auto asks_for_help = [](std::string_view word) { return word == "--help" || word == "-h"; };
  if (std::ranges::any_of(arguments, asks_for_help)) {
    std::printf("%s\n\n", summary);
    for (const auto& [name, value, help, is_switch] : options) {
      std::printf("  --%-11s %s%s%s\n", name.c_str(), help.c_str(),
                  value.empty() ? "" : "; by default ", value.c_str());
    }
    return 0;
  }
  try {
    program(CommandLine(arguments, options));
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}
