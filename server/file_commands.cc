#include "server/file_commands.h"

#include <sys/stat.h>

#include <cstdio>
#include <string>
#include <system_error>

#include "CLI/CLI.hpp"
#include "absl/strings/escaping.h"
#include "common/base/quote.h"
#include "embag/kernels/status_macros.h"
#include "fmt/format.h"
#include "server/commands/diff.h"
#include "server/commands/erase.h"
#include "server/commands/rollout.h"
#include "server/engine/storage/available_memory.h"
#include "server/engine/versions/folder_scan.h"
#include "server/flags.h"

namespace embag {
namespace {

// Declares the commands, each of which leaves its outcome in `status`.
class FileCommands {
 public:
  explicit FileCommands(CLI::App& app) {
    options_.load.warn = [](const std::string& line) { fmt::print(stderr, "embag: {}\n", line); };
    options_.load.disk = &disk_;
    AddCheck(*app.add_subcommand("check", "Load a model as a server would, and say what is wrong"));
    AddDiff(*app.add_subcommand("diff", "Compare two models or versions"));
    AddPromote(*app.add_subcommand("promote", "Check a version, and make it the current one"));
    AddErase(*app.add_subcommand("erase", "Erase keys from every version of a model"));
  }

  const absl::Status& status() const { return status_; }

 private:
  static CLI::Option* AddPath(CLI::App& command, const char* name, std::string& path,
                              const char* help) {
    const auto exists = [](const std::string& text) {
      std::error_code error;
      return std::filesystem::status(text, error).type() == std::filesystem::file_type::not_found
                 ? "there is no file or folder " + text
                 : "";
    };
    return command.add_option(name, path, help)
        ->check(exists)
        ->required(*name != '-')
        ->type_name("PATH");
  }

  void AddLoadFlags(CLI::App& command) {
    const auto set_shard = [this](const std::string& text) {
      options_.load.shard = ParseShard(text);
      if (!options_.load.shard) throw CLI::ValidationError("--shard", text + " is not I/N");
    };
    command.add_option_function<std::string>(
        "--shard", set_shard, "I/N: check all rows, but keep only that shard's rows in memory");
    command.add_flag("--allow-missing-tables", options_.allow_missing_tables,
                     "Accept a version that lacks a table, as a server with this flag does");
  }

  void AddCheck(CLI::App& command) {
    AddPath(command, "path", path_, "A model, or one version's folder");
    AddPath(command, "--against", other_, "Check it as the next version of this model");
    AddLoadFlags(command);
    command.callback([this] { status_ = RunCheck(path_, other_, options_); });
  }

  void AddDiff(CLI::App& command) {
    AddPath(command, "before", path_, "A model, or one version's folder");
    AddPath(command, "after", other_, "The model or version to compare it with");
    command.add_flag("--json", as_json_, "Print JSON");
    command.callback([this] { status_ = RunDiff(path_, other_, as_json_, options_); });
  }

  void AddPromote(CLI::App& command) {
    AddPath(command, "folder", path_, "The model's folder, which holds the numbered folders");
    command.add_option("version", other_, "The version's number")->required()->type_name("N");
    command.add_flag("--accept-changes", accept_changes_,
                     "Promote it even if its changes would break callers");
    AddLoadFlags(command);
    command.callback([this] {
      const uint64_t number = NumberOf(other_).value_or(0);
      if (number == 0) throw CLI::ValidationError("version", other_ + " is not a number from 1");
      status_ = RunPromote(path_, number, accept_changes_, options_);
    });
  }

  void AddErase(CLI::App& command) {
    command.add_option("folder", path_, "The model's folder, as [NAME=]FOLDER")->required();
    CLI::Option* table = command.add_option("table", erase_.table, "The table's name");
    command.add_option("keys", erase_.keys, "The ids or keys to erase, one in each argument");
    AddPath(command, "--keys-file", erase_.keys_file,
            "A file of more ids or keys, one on each line")
        ->needs(table);
    command.add_flag("--text", erase_.text_keys,
                     "The keys are text, even if the table does not declare that");
    CLI::Option* verify = command
                              .add_flag("--verify", verify_,
                                        "Erase nothing, but list the files that hold an erased row")
                              ->excludes(table);
    AddPath(command, "--state-dir", other_, "Also search this state folder")->needs(verify);
    command.callback([this, table] {
      if (!verify_ && table->empty()) throw CLI::RequiredError("table");
      status_ = Erase();
    });
  }

  absl::Status Erase() const {
    EMBAG_ASSIGN_OR_RETURN(const auto sources, ParseModelSources({&path_, 1}));
    const ModelSource& model = sources.front();
    if (std::error_code error; !is_directory(model.path, error)) {
      return absl::InvalidArgumentError(
          Quote(model.path) + " is a file; move it into a folder of its own, and give that folder");
    }
    const bool is_named = path_.starts_with(model.name + "=");
    return verify_ ? VerifyErased(model, is_named, other_, options_)
                   : RunErase(model.path, erase_, options_);
  }

  // Large tables stay on disk, so a model of any size can be checked. No call needs the cache or
  // streams.
  Disk disk_{{.memory_limit_bytes = FindAvailableMemory().bytes / 4 * 3,
              .cache_limit_bytes = 0,
              .streaming_threads = 0}};
  KeepOptions options_;
  std::string path_;
  std::string other_;
  bool as_json_ = false;
  bool accept_changes_ = false;
  bool verify_ = false;
  EraseOptions erase_;
  absl::Status status_;
};

// CLI11 would read "[a,b]" as two keys, and gives "++", "{}" and "%%" special meanings. After
// `--flag=`, it would take the next word as the value.
void RefuseMisreadWords(std::span<char*> words) {
  for (const std::string word : words) {
    if (word.starts_with("--") && word.ends_with('='))
      throw CLI::ValidationError(word, "it is empty");
    if ((word.starts_with('[') && word.ends_with(']')) || word == "++" || word == "{}" ||
        word == "%%") {
      throw CLI::ValidationError(
          word,
          "it cannot be an argument; put such a key in --keys-file, or ./ before such a path");
    }
  }
}

}  // namespace

int RunFileCommand(std::span<char*> words) {
  // A server does not start if it cannot read `current` or an erasure, so relax the umask.
  // `current` is not secret, and an erasure gets the permissions of the model.
  umask(umask(0) & (S_IWGRP | S_IWOTH));
  CLI::App app("", "embag");
  FileCommands commands(*app.require_subcommand(1));
  const auto fail = [](int exit_status, const std::string& message) {
    std::fflush(stdout);
    fmt::print(stderr, "embag: {}\n", message);
    return exit_status;
  };
  try {
    RefuseMisreadWords(words);
    app.parse(static_cast<int>(words.size()), words.data());
  } catch (const CLI::Success& help) {
    return app.exit(help);
  } catch (const CLI::Error& error) {
    return fail(2, absl::Utf8SafeCHexEscape(error.what()));
  } catch (const std::exception& error) {  // Out of memory, or stdout is full.
    return fail(1, error.what());
  }
  return commands.status().ok() ? 0 : fail(1, std::string(commands.status().message()));
}

}  // namespace embag
