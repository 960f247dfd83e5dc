#include "client/cli/command_line.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "CLI/CLI.hpp"
#include "absl/strings/ascii.h"
#include "common/base/edit_distance.h"
#include "common/base/quote.h"
#include "fmt/format.h"
#include "fmt/ranges.h"

namespace embag::cli {
namespace {

// "did you mean --pooling?" if `typed` is close to one of `names` or begins it, else `otherwise`.
std::string Suggest(const std::string& typed, const std::vector<std::string>& names,
                    const std::string& otherwise) {
  constexpr size_t kMostEdits = 2;  // Two letters that have changed places.
  const auto distance = [&](const std::string& name) {
    const size_t edits = EditDistance(absl::AsciiStrToLower(typed), name);
    return typed.size() > 3 && name.starts_with(typed) ? std::min(edits, kMostEdits) : edits;
  };
  const std::string& closest = *std::ranges::min_element(names, {}, distance);
  return distance(closest) <= kMostEdits ? "did you mean " + closest + "?" : otherwise;
}

std::vector<const CLI::App*> CommandsOf(const CLI::App& app) {
  return app.get_subcommands([](const CLI::App*) { return true; });
}

const CLI::App& FindCommand(const CLI::App& app, const std::string& name) {
  std::vector<std::string> names;
  for (const CLI::App* command : CommandsOf(app)) {
    if (command->get_name() == name) return *command;
    names.push_back(command->get_name());
  }
  throw CLI::ValidationError(fmt::format("there is no command {}; {}", Quote(name),
                                         Suggest(name, names, "`embag help` lists them")));
}

std::string CommandsThatTake(const CLI::App& app, const std::string& option) {
  std::vector<std::string> names;
  for (const CLI::App* command : CommandsOf(app)) {
    if (command->get_option_no_throw(option) != nullptr) names.push_back(command->get_name());
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

// `command` is `app` until one has been named.
const CLI::Option& FindOption(const CLI::App& app, const CLI::App& command,
                              const std::string& name) {
  for (const CLI::App* owner : {&command, &app}) {
    const CLI::Option* option = owner->get_option_no_throw(name);
    // Together with other arguments, --version means a model's version.
    if (option != nullptr && option != app.get_version_ptr()) return *option;
  }
  if (const std::string takers = CommandsThatTake(app, name); !takers.empty()) {
    throw CLI::ValidationError(fmt::format(
        "{} must follow one of these commands: {}{}", name, takers,
        name == "--version" ? "; on its own, --version prints the version of embag" : ""));
  }
  std::vector<std::string> names;
  for (const CLI::App* each : {&command, &app}) {
    for (const CLI::Option* option : each->get_options()) {
      for (const std::string& known : option->get_lnames()) names.push_back("--" + known);
    }
  }
  std::string advice = &command == &app ? "`embag help" : "`embag help " + command.get_name();
  advice += "` lists them";
  if (!name.starts_with("--")) advice += ", and an argument that starts with a dash goes after --";
  throw CLI::ValidationError(
      fmt::format("there is no option {}; {}", Quote(name), Suggest(name, names, advice)));
}

// False for "-", which is an empty bag, and for a list or a row that starts with a negative id.
bool IsOption(const std::string& argument) {
  return argument.size() > 1 && argument[0] == '-' && !absl::ascii_isdigit(argument[1]);
}

// CLI11 takes "[1,2]" for the two arguments "1" and "2", and "++" for the end of a command. It also
// has uses for "{}" and "%%". All are fine as text keys, so there they are escaped.
std::string ProtectList(const std::string& argument, bool has_text_keys) {
  const bool bracketed = argument.starts_with('[') && argument.ends_with(']');
  if (!bracketed && argument != "++" && argument != "{}" && argument != "%%") return argument;
  if (has_text_keys) return '\\' + argument;
  if (argument.find_first_not_of("[]0123456789-, ") != std::string::npos) return argument;
  throw CLI::ValidationError(Quote(argument), "write a list without brackets, as in 1,2,3");
}

}  // namespace

std::vector<std::string> PrepareArguments(const CLI::App& app, std::vector<std::string> given) {
  if (given == std::vector<std::string>{"--version"}) return given;
  const bool has_text_keys = std::ranges::count(given, "--text") != 0;
  const CLI::App* command = &app;
  bool options_have_ended = false;
  std::vector<std::string> prepared;
  for (size_t i = 0; i < given.size(); ++i) {
    const std::string& argument = given[i];
    if (argument == "--" && !std::exchange(options_have_ended, true)) {
      prepared.push_back(argument);
    } else if (IsOption(argument) && !options_have_ended) {
      const size_t equals = argument.find('=');
      const std::string name = argument.substr(0, equals);
      const bool takes_value = FindOption(app, *command, name).get_items_expected_max() > 0;
      if (equals + 1 == argument.size()) {
        // CLI11 would take the next argument for the value of --name=$UNSET.
        prepared.insert(prepared.end(), {name, ""});
        if (!takes_value) throw CLI::ValidationError(name, "it takes no value");
        continue;
      }
      prepared.push_back(argument);
      if (takes_value && equals == std::string::npos && ++i < given.size()) {
        prepared.push_back(given[i]);
      }
    } else if (command != &app) {
      prepared.push_back(ProtectList(argument, has_text_keys));
    } else if (argument != "help") {
      command = &FindCommand(app, argument);
      prepared.push_back(argument);
    } else if (i + 1 == given.size() || IsOption(given[i + 1])) {
      return {"--help"};
    } else {
      return {"--help", FindCommand(app, given[i + 1]).get_name()};
    }
  }
  std::ranges::reverse(prepared);  // CLI11 reads from the back.
  return prepared;
}

void RefuseEmptyVariables(const CLI::App& app) {
  for (const CLI::Option* option : app.get_options()) {
    if (option->count() > 0 || option->get_items_expected_max() == 0) continue;
    const char* value = std::getenv(option->get_envname().c_str());
    if (value == nullptr || *value != '\0') continue;
    throw CLI::ValidationError(option->get_envname(), "it is empty; give it a value, or unset it");
  }
}

}  // namespace embag::cli
