#include "common/base/tokens.h"

#include <openssl/crypto.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "fmt/format.h"

namespace embag {
namespace {

constexpr size_t kMaxTokenBytes = 4096;  // gRPC takes 8 KiB of metadata in all.

// Adds the token of every valid line to `tokens`, even if another line is invalid.
absl::Status CollectTokens(absl::string_view text, std::vector<std::string>& tokens) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");
  absl::Status fault;
  for (absl::string_view line : absl::StrSplit(text, absl::ByAnyChar("\r\n"))) {
    line = absl::StripAsciiWhitespace(line);
    if (line.empty() || line.front() == '#') continue;
    if (line.size() <= kMaxTokenBytes && std::ranges::all_of(line, absl::ascii_isgraph)) {
      tokens.emplace_back(line);
    } else {
      fault.Update(absl::InvalidArgumentError(
          fmt::format("token {} is not up to {} visible ASCII characters without spaces",
                      tokens.size() + 1, kMaxTokenBytes)));
    }
  }
  if (!fault.ok() || !tokens.empty()) return fault;
  return absl::InvalidArgumentError("it holds no token; `openssl rand -hex 32` makes one");
}

}  // namespace

absl::StatusOr<std::vector<std::string>> ParseTokens(absl::string_view text) {
  std::vector<std::string> tokens;
  if (absl::Status fault = CollectTokens(text, tokens); !fault.ok()) return fault;
  return tokens;
}

absl::Status Tokens::Follow(const FileWatcher::File& file, FileWatcher& watcher) {
  const auto accept = [this, file](const FileWatcher::Contents& contents) {
    auto tokens = std::make_shared<std::vector<std::string>>();
    absl::Status fault =
        contents.ok() ? file.Blame(CollectTokens(contents->front(), *tokens)) : contents.status();
    tokens_.Set(std::move(tokens));
    return fault;
  };
  return watcher.Watch({file}, accept, "revoking every token that is not in the file");
}

std::string_view BearerToken(std::string_view authorization) {
  constexpr absl::string_view kScheme = "Bearer ";
  if (!absl::StartsWithIgnoreCase({authorization.data(), authorization.size()}, kScheme)) return {};
  return authorization.substr(kScheme.size());
}

std::string Tokens::First() const {
  const auto tokens = tokens_.Get();
  return tokens == nullptr || tokens->empty() ? "" : tokens->front();
}

bool Tokens::Accept(std::string_view authorization) const {
  const std::string_view sent = BearerToken(authorization);
  const auto tokens = tokens_.Get();
  return tokens != nullptr && std::ranges::any_of(*tokens, [&](const std::string& token) {
           return sent.size() == token.size() &&
                  CRYPTO_memcmp(sent.data(), token.data(), sent.size()) == 0;
         });
}

}  // namespace embag
