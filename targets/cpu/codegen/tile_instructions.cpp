#include "targets/cpu/codegen/tile_instructions.h"

#include <kintile/errors.h>

#include <regex>

#include "support/text.h"

namespace kintile::cpu::ir {
namespace {

/// A stand-in's name has its mnemonic, its count of arguments, and a digit for each tile.
constexpr const char* kName = R"(kt_amx_([a-z0-9]+)_(\d)_(\d*))";

/// In AT&T's order, which puts the target last.
std::string instruction_of(const std::smatch& name, const std::array<const char*, 2>& arguments) {
  std::vector<std::string> operands;
  for (const char tile : name.str(3))
    operands.insert(operands.begin(), fmt::format("%tmm{}", tile));
  if (name[2] != "0") {
    operands.insert(name[1] == "tilestored" ? operands.end() : operands.begin(),
                    name[2] == "1" ? fmt::format("({})", arguments[0])
                                   : fmt::format("({},{})", arguments[0], arguments[1]));
  }
  return name.str(1) + "\t" + join(operands);
}

template <typename Replace>
std::string replaced(const std::string& text, const std::string& pattern, Replace replace) {
  const std::regex regex(pattern);
  std::string result;
  auto rest = text.cbegin();
  for (std::smatch match; std::regex_search(rest, text.cend(), match, regex);
       rest = match[0].second)
    result += match.prefix().str() + replace(match);
  return result.append(rest, text.cend());
}

}  // namespace

Stmt tile_instruction(const std::string& mnemonic, const std::vector<int>& tiles,
                      const std::vector<Value>& memory) {
  std::string name = fmt::format("kt_amx_{}_{}_", mnemonic, memory.size());
  for (const int tile : tiles) name += std::to_string(tile);
  std::vector<Value> arguments;
  for (const Value& value : memory) arguments.push_back(Halide::cast<int64_t>(value));
  namespace hi = Halide::Internal;
  return hi::Evaluate::make(hi::Call::make(Halide::Int(32), name, arguments, hi::Call::Extern));
}

std::string assembly_with_tiles(const std::string& assembly) {
  const std::string result =
      replaced(assembly, fmt::format(R"(callq\s+{}@PLT)", kName),
               [](const std::smatch& name) { return instruction_of(name, {"%rdi", "%rsi"}); });
  if (result.find("kt_amx_") != std::string::npos)
    fail<RunError>("LLVM has written a tile instruction's stand-in in an unknown way");
  return result;
}

std::string llvm_ir_with_tiles(const std::string& ir) {
  return replaced(ir, fmt::format(R"(declare [^@\n]*@{}\(.*)", kName), [](const std::smatch& name) {
    constexpr std::array kParameters{"", "i64 %a", "i64 %a, i64 %b"},
        kConstraints{"", "r,", "r,r,"};
    const int count = std::stoi(name[2]);
    return fmt::format(
        "define internal i32 @kt_amx_{}_{}_{}({}) alwaysinline {{\n"
        "  call void asm sideeffect \"{}\", \"{}~{{memory}}\"({})\n  ret i32 0\n}}",
        name.str(1), count, name.str(3), kParameters.at(count), instruction_of(name, {"$0", "$1"}),
        kConstraints.at(count), kParameters.at(count));
  });
}

}  // namespace kintile::cpu::ir
