#include "server/engine/versions/fold.h"

#include <string>
#include <system_error>
#include <vector>

#include "absl/strings/str_cat.h"
#include "common/base/quote.h"
#include "common/base/usable_cpus.h"
#include "embag/kernels/status_macros.h"
#include "server/engine/update/save_model.h"
#include "server/engine/versions/model_keeper.h"

namespace embag {

absl::Status Fold(const ModelSource& source, KeepOptions options,
                  const std::filesystem::path& out) {
  std::error_code error;
  if (out.extension() != ".safetensors" || exists(out, error)) {
    return absl::InvalidArgumentError(absl::StrCat(
        "--fold-into ", Quote(out), " must be a new file whose name ends in .safetensors"));
  }
  options.keep_versions = 1;
  options.folding = true;
  LoadBudget budget(UsableCpus());
  Catalog catalog;
  ModelKeeper keeper(source, options, budget, catalog);
  EMBAG_RETURN_IF_ERROR(keeper.Start());
  EMBAG_ASSIGN_OR_RETURN(const auto version, keeper.VersionToFold());
  const Model& model = *version->model();

  Continuation continues = version->log_position();
  continues.version = model.version();
  continues.fingerprint = model.fingerprint();
  continues.revision = model.revision().number;
  // One version's folder may be given in place of the model's.
  if (version->path() == source.path && options.state == nullptr) {
    const auto folder = AsNumberedFolder(source.path).value_or("");
    continues.version = NumberOf(folder.filename().native()).value_or(1);
  }
  if (continues.revision == 0 && !version->has_erasures()) {
    const std::string which =
        absl::StrCat("version ", model.version(), " of model ", Quote(model.name()));
    return absl::FailedPreconditionError(
        options.state == nullptr
            ? which + " has no delta files to fold; give the server's --state-dir, if it has one"
            : "--state-dir holds no updates for " + which +
                  "; if the server has some, give the [NAME=]PATH that the server was given");
  }

  std::vector<std::filesystem::path> sources = version->files_read();
  sources.insert(sources.end(), {source.path, version->path()});
  EMBAG_RETURN_IF_ERROR(SaveModel(model, continues, sources, out, options.load.stop));
  options.inform(absl::StrCat("wrote version ", model.version(), " at revision ",
                              continues.revision, " to ", Quote(out)));
  return absl::OkStatus();
}

}  // namespace embag
