#include "tests/support/simulator/kernel.h"

#include <array>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <string>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "embag/kernels/shape.h"
#include "tests/support/simulator/memory.h"
#include "tests/support/simulator/opcodes.h"

namespace embag::simulator {
namespace {

using Words = std::vector<std::string_view>;
constexpr size_t kNowhere = std::string_view::npos;

Words Split(std::string_view text, std::string_view separators) {
  std::array<bool, 256> separates = {};
  for (const unsigned char separator : separators) separates[separator] = true;
  Words words;
  words.reserve(8);
  for (size_t begin = 0, end = 0; end <= text.size(); ++end) {
    if (end < text.size() && !separates[static_cast<unsigned char>(text[end])]) continue;
    if (end > begin) words.push_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return words;
}

// Past spaces, comments and the braces of scopes.
std::string_view SkipToStatement(std::string_view text) {
  for (;;) {
    text.remove_prefix(std::min(text.size(), text.find_first_not_of(" \t\n{}")));
    if (!text.starts_with("//")) return text;
    text.remove_prefix(std::min(text.size(), text.find('\n')));
  }
}

std::optional<uint64_t> ParseNumber(std::string_view word) {
  const bool is_float = word.starts_with("0f") || word.starts_with("0d");
  if (word.ends_with('U')) word.remove_suffix(1);
  const std::string digits(word.substr(is_float ? 2 : 0));
  char* end = nullptr;
  const uint64_t value = std::strtoull(digits.c_str(), &end, is_float ? 16 : 0);
  return digits.empty() || *end != '\0' ? std::nullopt : std::optional(value);
}

class Parser {
 public:
  Kernel Parse(std::string_view ptx, std::string_view name) && {
    // memmem, because every server of the tests searches megabytes for each of its kernels.
    const std::string opening = absl::StrCat(".entry ", std::string(name), "(");
    const void* const entry = memmem(ptx.data(), ptx.size(), opening.data(), opening.size());
    if (entry == nullptr) throw Fault("the PTX has no such kernel");
    ReadSharedArrays(ptx.substr(0, ptx.find(".entry ")));
    ptx.remove_prefix(static_cast<const char*>(entry) - ptx.data() + opening.size());
    ReadParameters(ptx.substr(0, ptx.find(')')));
    const size_t body = ptx.find('{');
    if (const size_t bound = ptx.substr(0, body).find(".maxntid "); bound != kNowhere) {
      kernel_.most_threads = Number(Split(ptx.substr(bound, body - bound), " ,\n")[1]);
    }
    ReadBody(ptx.substr(body, EndOfScope(ptx, body) - body));
    return std::move(kernel_);
  }

 private:
  static size_t EndOfScope(std::string_view text, size_t at) {
    for (int depth = 0; at < text.size(); ++at) {
      if (text[at] == '{') ++depth;
      if (text[at] == '}' && --depth == 0) break;
    }
    return at;
  }

  [[noreturn]] static void Refuse(const char* what, std::string_view text) {
    throw Fault(absl::StrCat("the simulator does not know the ", what, " ", std::string(text)));
  }

  static uint64_t Number(std::string_view word) {
    const std::optional<uint64_t> value = ParseNumber(word);
    if (!value) Refuse("operand", word);
    return *value;
  }

  // The arrays whose size a launch gives. All of them start at 0.
  void ReadSharedArrays(std::string_view module) {
    for (const std::string_view line : Split(module, "\n")) {
      if (line.starts_with(".extern .shared ")) symbols_[Split(line, " [];").back()] = 0;
    }
  }

  // Each is ".param .align 8 .b8 name[16]" or ".param .u64 name".
  void ReadParameters(std::string_view list) {
    int end = 0;
    for (const std::string_view parameter : Split(list, ",")) {
      const Words words = Split(parameter, " \t\n[]");
      if (words.empty()) continue;
      const bool is_array = words[1] == ".align";
      const int bytes = is_array ? Number(words.back()) : Number(words[1].substr(2)) / 8;
      const int alignment = is_array ? Number(words[2]) : bytes;
      const int offset = RoundUp(end, alignment);
      kernel_.parameters.push_back({offset, bytes});
      symbols_[words[words.size() - (is_array ? 2 : 1)]] = offset;
      end = offset + bytes;
    }
  }

  void ReadBody(std::string_view text) {
    while (!(text = SkipToStatement(text)).empty()) {
      const size_t end = text.find_first_of(":;");
      if (end == kNowhere) Refuse("statement", text);
      const std::string_view statement = text.substr(0, end);
      if (text[end] == ':') {
        labels_[statement] = std::ssize(kernel_.instructions);
      } else if (statement.starts_with(".reg ")) {
        const Words words = Split(statement.substr(0, statement.find('<')), " \t,");
        declared_.insert(words.begin() + 2, words.end());
      } else if (!statement.starts_with(".pragma ")) {
        ReadInstruction(statement);
      }
      text.remove_prefix(end + 1);
    }
    for (const auto& [at, label] : branches_) {
      if (!labels_.contains(label)) Refuse("label", label);
      kernel_.instructions[at].target = labels_[label];
    }
    kernel_.instructions.push_back({.flow = Instruction::Flow::kReturn, .text = "ret"});
  }

  void ReadInstruction(std::string_view text) {
    const Words words = Split(text, " \t\n,|{}[]");
    auto word = words.begin();
    const std::string_view guard = word->starts_with('@') ? (word++)->substr(1) : "";
    const std::string_view opcode = *word++;
    std::optional<Instruction> known = InstructionFor(opcode, text);
    if (!known) Refuse("opcode", opcode);
    Instruction& instruction = kernel_.instructions.emplace_back(*known);
    instruction.text = text;
    if (!guard.empty()) {
      instruction.runs_if = !guard.starts_with('!');
      instruction.guard = RegisterOf(guard.substr(instruction.runs_if ? 0 : 1));
    }
    if (instruction.flow == Instruction::Flow::kBranch) {
      branches_.emplace_back(kernel_.instructions.size() - 1, *word++);
    }
    if (words.end() - word != instruction.operand_count) Refuse("operands of", text);
    for (int i = 0; i < instruction.operand_count; ++i) {
      const size_t plus = word[i].find('+');
      if (plus != kNowhere) instruction.offset += Number(word[i].substr(plus + 1));
      instruction.operands[i] = RegisterOf(word[i].substr(0, plus));
    }
  }

  int RegisterOf(std::string_view word) {
    const auto [entry, is_new] = registers_.try_emplace(word, kernel_.registers);
    if (!is_new) return entry->second;
    const std::string_view family = word.substr(0, word.find_last_not_of("0123456789") + 1);
    if (!declared_.contains(word) && !declared_.contains(family) && word != "_") {
      const uint64_t value = symbols_.contains(word) ? symbols_[word] : Number(word);
      kernel_.constants.push_back({kernel_.registers, value});
    }
    return kernel_.registers++;
  }

  Kernel kernel_;
  absl::flat_hash_map<std::string_view, int> registers_ = {{"%tid.x", kThreadIndex},
                                                           {"%ntid.x", kBlockSize},
                                                           {"%ctaid.x", kBlockIndex},
                                                           {"%nctaid.x", kBlockCount}};
  absl::flat_hash_set<std::string_view> declared_;
  absl::flat_hash_map<std::string_view, uint64_t> symbols_;  // Places in their state spaces.
  absl::flat_hash_map<std::string_view, int> labels_;
  std::vector<std::pair<size_t, std::string_view>> branches_;
};

}  // namespace

Kernel ParseKernel(std::string_view ptx, std::string_view name) {
  return Parser().Parse(ptx, name);
}

}  // namespace embag::simulator
