#pragma once

#include <graphdsl/io/onnx/operators.hpp>
#include <set>
#include <tuple>
#include <unordered_set>

// After core/format.hpp, which configures it.
#include <fmt/ranges.h>

// What can be learnt of a model before any op is written: the nodes that some outputs need, and all
// that they use and graphdsl lacks.
namespace graphdsl::onnx::detail::importing {

using NameSet = std::unordered_set<std::string_view>;

/// What the operator of a node means: a standard operator's rule, or a function of the model.
class Catalogue {
 public:
  explicit Catalogue(const Model& model) {
    for (const Function& function : model.functions)
      functions_.emplace(Key{function.domain, function.body.name, function.overload}, &function);
  }

  static const Operator* rule(const Node& node) {
    const auto found = operators().find(node.op_type);
    return node.domain.empty() && found != operators().end() ? found->second : nullptr;
  }
  const Function* function(const Node& node) const {
    const auto found = functions_.find({node.domain, node.op_type, node.overload});
    return found != functions_.end() ? found->second : nullptr;
  }

 private:
  using Key = std::tuple<std::string_view, std::string_view, std::string_view>;
  std::map<Key, const Function*> functions_;
};

/// Adds the names that a node reads, those within its graphs included.
inline void add_uses(const Node& node, NameSet& used) {
  for (const std::string& name : node.inputs)
    if (!name.empty()) used.insert(name);
  for (const Attribute& attribute : node.attributes) {
    if (!attribute.body) continue;
    for (const Node& inner : attribute.body->nodes) add_uses(inner, used);
    for (const ValueInfo& output : attribute.body->outputs) used.insert(output.name);
  }
}

/// The nodes that the names in `used` depend on, in order. Adds all that they read to `used`.
inline std::vector<const Node*> needed_nodes(const Graph& graph, NameSet& used) {
  std::vector<const Node*> needed;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs,
                             [&](const auto& name) { return used.contains(name); })) {
      continue;
    }
    add_uses(*node, used);
    needed.push_back(&*node);
  }
  std::ranges::reverse(needed);
  return needed;
}

/// Collects everything unsupported, so that one refusal can name it all.
class Survey {
 public:
  explicit Survey(const Catalogue& catalogue) : catalogue_{catalogue} {}

  void add_type(const std::string& unsupported) {
    if (!unsupported.empty()) types_.insert(unsupported);
  }

  void add(const Node& root) {
    for (std::vector<const Node*> pending{&root}; !pending.empty();) {
      const Node& node = *pending.back();
      pending.pop_back();
      const auto add_graph = [&](const Graph& graph) {
        for (const Node& inner : graph.nodes) pending.push_back(&inner);
      };
      const Operator* rule = Catalogue::rule(node);
      const Function* function = catalogue_.function(node);
      const std::string name = io::detail::printable(
          node.domain.empty() ? node.op_type : node.domain + "." + node.op_type, 200);
      if (rule == nullptr && function == nullptr) operators_.insert(name);
      if (rule == nullptr && function != nullptr && seen_.insert(function).second) {
        add_graph(function->body);
      }
      for (const Attribute& attribute : node.attributes) {
        if (attribute.body) add_graph(*attribute.body);
        if (attribute.value) add_type(attribute.value->unsupported);
        if (rule != nullptr && !rule->knows(attribute.name)) {
          attributes_.insert(fmt::format("{} of {}", quote(attribute.name), name));
        }
      }
    }
  }

  void require_all_supported() const {
    std::vector<std::string> lists;
    for (const auto& [kind, names] :
         {std::pair{"operators", &operators_}, {"attributes", &attributes_}, {"types", &types_}}) {
      if (!names->empty()) lists.push_back(fmt::format("{}: {}", kind, fmt::join(*names, ", ")));
    }
    if (!lists.empty()) refuse("unsupported {}", fmt::join(lists, "; unsupported "));
  }

 private:
  const Catalogue& catalogue_;
  std::set<const Function*> seen_;
  std::set<std::string> operators_;
  std::set<std::string> attributes_;
  std::set<std::string> types_;
};

}  // namespace graphdsl::onnx::detail::importing
