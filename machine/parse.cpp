// Reads a machine file. Every error names the file, the line and the key.
#include <kintile/errors.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include <toml++/toml.h>

#include "dsl/files.h"
#include "dsl/limits.h"
#include "dsl/text.h"
#include "machine/cpu.h"
#include "machine/spec.h"

namespace kintile {
namespace {

constexpr int kVersion = 1;
// Wide enough for any chip, and narrow enough that no time overflows.
constexpr double kSmallestRate = 1e-6;
constexpr double kLargestValue = 1e15;

class Table {
 public:
  Table(const toml::table& table, std::string origin, std::string prefix)
      : table_(table), origin_(std::move(origin)), prefix_(std::move(prefix)) {}

  [[noreturn]] void refuse(const std::string& key, const std::string& reason) const {
    const toml::node& place = has(key) ? *table_.get(key) : table_;
    fail<ValueError>("{}:{}: '{}{}' {}", origin_, std::max<int64_t>(place.source().begin.line, 1),
                     prefix_, key, reason);
  }

  void allow_keys(const std::vector<std::string>& keys) const {
    for (const std::string& key : this->keys()) {
      if (std::ranges::count(keys, key) == 0) {
        refuse(key, "is an unknown key; the keys here are " + join(keys));
      }
    }
  }

  std::vector<std::string> keys() const {
    std::vector<std::string> names;
    for (const auto& [key, value] : table_) names.emplace_back(key.str());
    return names;
  }

  bool has(const std::string& key) const { return table_.contains(key); }

  Table table(const std::string& key) const {
    const toml::table* inner = at(key).as_table();
    if (!inner) refuse(key, "must be a table");
    return {*inner, origin_, prefix_ + key + "."};
  }

  double rate(const std::string& key) const { return number(key, at(key), kSmallestRate); }
  double cycles(const std::string& key) const { return has(key) ? number(key, at(key), 0) : 0; }
  int64_t count(const std::string& key) const { return whole(key, at(key), kLargestValue); }

  bool flag(const std::string& key, bool otherwise) const {
    if (!has(key)) return otherwise;
    if (!at(key).is_boolean()) refuse(key, "must be true or false");
    return at(key).value_or(otherwise);
  }

  std::string text(const std::string& key) const { return string(key, at(key)); }

  std::vector<std::string> texts(const std::string& key) const {
    std::vector<std::string> values;
    for (const toml::node& item : list(key)) values.push_back(string(key, item));
    return values;
  }

  std::vector<int> counts(const std::string& key, size_t length) const {
    std::vector<int> values;
    for (const toml::node& item : list(key)) {
      values.push_back(static_cast<int>(whole(key, item, kMaxMeshTiles)));
    }
    if (values.size() != length) refuse(key, fmt::format("must be a list of {} numbers", length));
    return values;
  }

  Mesh mesh(const std::string& key) const {
    const std::vector<int> values = counts(key, 2);
    return {values[0], values[1]};
  }

  LinkSpec link(const std::string& name) const {
    return {rate(name + "_bytes_per_cycle"), cycles(name + "_cycles")};
  }

 private:
  const toml::node& at(const std::string& key) const {
    if (!has(key)) refuse(key, "is missing");
    return *table_.get(key);
  }

  const toml::array& list(const std::string& key) const {
    const toml::array* items = at(key).as_array();
    if (!items || items->empty()) refuse(key, "must be a list that is not empty");
    return *items;
  }

  std::string string(const std::string& key, const toml::node& node) const {
    if (!node.is_string()) refuse(key, "must be a string");
    return node.value_or(std::string());
  }

  double number(const std::string& key, const toml::node& node, double least) const {
    const double value = node.is_number() ? node.value_or(-1.0) : -1;
    if (!(value >= least && value <= kLargestValue)) {
      refuse(key, fmt::format("must be a {} number, from {:g} to {:g}",
                              least > 0 ? "positive" : "non-negative", least, kLargestValue));
    }
    return value;
  }

  int64_t whole(const std::string& key, const toml::node& node, double most) const {
    const double value = number(key, node, 1);
    if (value != std::floor(value) || value > most) {
      refuse(key, fmt::format("must be a whole number from 1 to {:g}", most));
    }
    return static_cast<int64_t>(value);
  }

  const toml::table& table_;
  std::string origin_;
  std::string prefix_;
};

MatrixSpec read_matrix(const Table& table) {
  table.allow_keys({"shape", "startup_cycles", "separate", "flops_per_cycle"});
  const std::vector<int> shape = table.counts("shape", 3);
  MatrixSpec matrix{
      shape[0], shape[1], shape[2], table.cycles("startup_cycles"), table.flag("separate", true),
      {}};
  const Table rates = table.table("flops_per_cycle");
  for (const std::string& key : rates.keys()) {
    DType type = DType::Bool;
    try {
      type = parse_dtype(key);
    } catch (const ValueError&) {
      // Refused below, with the line.
    }
    if (!is_float(type) || type == DType::F64) {
      rates.refuse(key, "is an unknown key; the keys here are f32, bf16, f16");
    }
    if (!matrix.flops_per_cycle.emplace(type, rates.rate(key)).second) {
      rates.refuse(key, "is given twice");
    }
  }
  return matrix;
}

VectorSpec read_vector(const Table& table, bool is_host) {
  table.allow_keys({"lanes", "ops_per_cycle", "transcendental_ops", "startup_cycles"});
  return {is_host && !table.has("lanes") ? host_cpu().lanes : table.count("lanes"),
          table.rate("ops_per_cycle"), table.rate("transcendental_ops"),
          table.cycles("startup_cycles")};
}

NetworkSpec read_network(const Table& table) {
  table.allow_keys({"link_bytes_per_cycle", "link_cycles", "port_bytes_per_cycle", "port_cycles",
                    "die", "die_link_bytes_per_cycle", "die_link_cycles", "packet_bytes",
                    "issue_cycles", "multicast", "reduction"});
  NetworkSpec network;
  network.link = table.link("link");
  network.port = table.link("port");
  if (table.has("die") || table.has("die_link_bytes_per_cycle") || table.has("die_link_cycles")) {
    network.die = table.mesh("die");
    network.die_link = table.link("die_link");
  }
  network.packet_bytes = table.count("packet_bytes");
  network.issue_cycles = table.cycles("issue_cycles");
  network.multicast = table.flag("multicast", false);
  network.reduction = table.flag("reduction", false);
  return network;
}

DramSpec read_dram(const Table& table) {
  table.allow_keys({"edges", "tiles_per_port", "port_bytes_per_cycle", "port_cycles"});
  const std::vector<std::string> names{"west", "east", "north", "south"};
  DramSpec dram{
      {}, table.has("tiles_per_port") ? table.count("tiles_per_port") : 1, table.link("port")};
  for (const std::string& name : table.texts("edges")) {
    const auto found = std::ranges::find(names, lowercase(name));
    const auto edge = static_cast<Edge>(found - names.begin());
    if (found == names.end() || std::ranges::count(dram.edges, edge) > 0) {
      table.refuse("edges",
                   fmt::format("has '{}'; it takes each of {} at most once", name, join(names)));
    }
    dram.edges.push_back(edge);
  }
  return dram;
}

std::string values_text(const MachineSpec& m) {
  const auto link = [](const LinkSpec& spec) {
    return fmt::format("{}/{}", spec.bytes_per_cycle, spec.latency_cycles);
  };
  const auto rate = [](const auto& entry) {
    return fmt::format("{}={}", to_string(entry.first), entry.second);
  };
  const NetworkSpec& net = m.network;
  const Mesh die = net.die.value_or(Mesh{0, 0});
  return fmt::format(
      "{} {} {} | {} {} {} {} {} {} | {} {} {} {} | {} {} {} {} {} {} {} {} {} | {} {} {}",
      m.is_host, m.clock_hz, m.sram_bytes_per_cycle, m.matrix.rows, m.matrix.cols, m.matrix.depth,
      m.matrix.startup_cycles, m.matrix.separate, join_as(m.matrix.flops_per_cycle, rate),
      m.vector.lanes, m.vector.ops_per_cycle, m.vector.transcendental_ops, m.vector.startup_cycles,
      link(net.link), link(net.port), die.rows, die.cols, link(net.die_link), net.packet_bytes,
      net.issue_cycles, net.multicast, net.reduction,
      join_as(m.dram.edges, [](Edge edge) { return std::to_string(static_cast<int>(edge)); }),
      m.dram.tiles_per_port, link(m.dram.port));
}

toml::table parse_toml(const std::string& text, const std::string& origin) {
  // The parser recurses on dotted keys, and no machine file has long lines.
  constexpr size_t kMaxLineBytes = 4096;
  std::istringstream lines(text);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    if (line.size() <= kMaxLineBytes) continue;
    fail<ValueError>("{}:{}: a line is longer than the limit of {} bytes", origin, number,
                     kMaxLineBytes);
  }
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    fail<ValueError>("{}:{}: is not valid TOML: {}", origin, error.source().begin.line,
                     error.description());
  }
}

}  // namespace

MachineSpec parse_machine(const std::string& text, const std::string& origin) {
  const toml::table document = parse_toml(text, origin);
  const Table root(document, origin, "");
  if (root.count("version") > kVersion) {
    root.refuse("version",
                fmt::format("is {}, but this release reads versions 1 to {}; upgrade Kintile",
                            root.count("version"), kVersion));
  }
  root.allow_keys({"version", "name", "host", "mesh", "clock_hz", "sram", "matrix", "vector",
                   "network", "dram"});
  MachineSpec spec;
  spec.name = root.text("name");
  check_name(fmt::format("the machine in {}", origin), spec.name);
  spec.is_host = root.flag("host", false);
  spec.follows_threads = spec.is_host && !root.has("mesh");
  if (!spec.follows_threads) spec.mesh = root.mesh("mesh");
  spec.clock_hz = root.rate("clock_hz");

  const Table sram = root.table("sram");
  sram.allow_keys({"bytes", "bytes_per_cycle"});
  spec.sram_bytes = spec.is_host && !sram.has("bytes") ? host_l2_bytes() : sram.count("bytes");
  spec.sram_bytes_per_cycle = sram.rate("bytes_per_cycle");

  if (root.has("matrix")) spec.matrix = read_matrix(root.table("matrix"));
  spec.vector = read_vector(root.table("vector"), spec.is_host);
  spec.network = read_network(root.table("network"));
  spec.dram = read_dram(root.table("dram"));
  spec.file_fingerprint = fingerprint(values_text(spec));
  return spec;
}

}  // namespace kintile
