// Binds CLI11's options to variables through parse.h. CLI11's own conversions would read "010" as
// octal, and let an overflow or a NaN through.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "CLI/App.hpp"
#include "client/cli/parse.h"

namespace embag::cli {

// Throws what CLI11 expects of a bad argument.
template <class T>
T ValueOrThrow(const std::string& option, absl::StatusOr<T> result) {
  if (result.ok()) return *std::move(result);
  const std::string message(result.status().message());
  throw CLI::ValidationError(option, message);
}

// Declares the options of one command. A name without dashes is a required positional argument.
class Arguments {
 public:
  explicit Arguments(CLI::App* command) : command_(command) {}

  CLI::Option* Flag(const std::string& name, bool& target, const std::string& help) {
    return command_->add_flag(name, target, help);
  }

  // Text, or with a vector, an option that may be repeated.
  template <class Target>
  CLI::Option* Text(const std::string& name, Target& target, const std::string& help) {
    return Named(name, "TEXT", command_->add_option(name, target, help));
  }

  // `parse` takes the text and returns an absl::StatusOr.
  template <class Target, class Parser>
  CLI::Option* Parsed(const std::string& name, const char* type, Target& target, Parser parse,
                      const std::string& help) {
    return Add(name, type, help, [name, &target, parse](const std::string& text) {
      target = ValueOrThrow(name, parse(text));
    });
  }

  template <class Target>
  CLI::Option* Integer(const std::string& name, Target& target, int64_t least, int64_t most,
                       const std::string& help) {
    const auto parse = [=](std::string_view text) { return ParseInteger(text, least, most); };
    return Parsed(name, "N", target, parse, help);
  }

  template <class Target>
  CLI::Option* Number(const std::string& name, Target& target, double least, double most,
                      const std::string& help) {
    const auto parse = [=](std::string_view text) { return ParseNumber(text, least, most); };
    return Parsed(name, "X", target, parse, help);
  }

  CLI::Option* Seconds(const std::string& name, absl::Duration& target, double least,
                       const std::string& help) {
    const auto parse = [=](std::string_view text) { return ParseSeconds(text, least); };
    return Parsed(name, "SECONDS", target, parse, help)
        ->default_str(std::to_string(absl::ToInt64Seconds(target)));
  }

  // Values with commas between them. `parse` takes one value.
  template <class T, class Parser>
  CLI::Option* List(const std::string& name, const char* type, std::vector<T>& target, Parser parse,
                    const std::string& help) {
    const auto parse_list = [=](std::string_view text) { return ParseList<T>(text, parse); };
    return Parsed(name, type, target, parse_list, help);
  }

  CLI::Option* Integers(const std::string& name, std::vector<int64_t>& target,
                        const std::string& help) {
    return Parsed(name, "N,N...", target, ParseIntegers, help);
  }

  // One list of ids, or of text keys if `text_keys` is set. CLI11 sets options in the order of
  // their declaration, so declare the flag behind `text_keys` first.
  template <class Target>
  CLI::Option* Bag(const std::string& name, const char* type, Target& target, const bool& text_keys,
                   const std::string& help) {
    const auto parse = [&text_keys](const std::string& text) {
      return ParseBags({text}, text_keys);
    };
    return Parsed(name, type, target, parse, help);
  }

  // As Bag, for all remaining positional arguments.
  CLI::Option* Bags(const std::string& name, Ragged& target, const bool& text_keys,
                    const std::string& help) {
    const auto parse = [&text_keys](const auto& texts) { return ParseBags(texts, text_keys); };
    return Rest(name, "N,N...", target, parse, help);
  }

  template <class Target, class Enum, size_t kCount>
  CLI::Option* Choice(const std::string& name, Target& target, const Enum (&choices)[kCount],
                      const std::string& help) {
    const auto parse = [&choices](std::string_view text) { return ParseChoice(text, choices); };
    return Parsed(name, "NAME", target, parse, help + "\nOne of: " + JoinNames(choices));
  }

  // All remaining positional arguments, which `parse` takes as a vector.
  template <class Target, class Parser>
  CLI::Option* Rest(const std::string& name, const char* type, Target& target, Parser parse,
                    const std::string& help) {
    const auto assign = [name, &target, parse](const std::vector<std::string>& arguments) {
      target = ValueOrThrow(name, parse(arguments));
    };
    return Named(name, type,
                 command_->add_option_function<std::vector<std::string>>(name, assign, help));
  }

  // Text that must not be empty. Otherwise an unset variable in a script would silently drop the
  // option.
  CLI::Option* NonEmpty(const std::string& name, const char* type, std::string& target,
                        const std::string& help) {
    return Add(name, type, help, [name, &target](const std::string& text) {
      if (text.empty()) throw CLI::ValidationError(name, "it is empty");
      target = text;
    });
  }

 private:
  CLI::Option* Add(const std::string& name, const char* type, const std::string& help,
                   const std::function<void(const std::string&)>& assign) {
    return Named(name, type, command_->add_option_function<std::string>(name, assign, help));
  }

  static CLI::Option* Named(const std::string& name, const char* type, CLI::Option* option) {
    return option->type_name(type)->required(!name.starts_with('-'));
  }

  CLI::App* command_;
};

}  // namespace embag::cli
