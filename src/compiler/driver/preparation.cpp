// The part of the pipeline that generates no code. A program that calls only this links without LLVM.
#include "compiler/driver/preparation.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/usage.h"
#include "compiler/driver/description.h"
#include "compiler/driver/dump.h"
#include "compiler/driver/packer.h"
#include "compiler/driver/pipeline.h"
#include "compiler/driver/recipe.h"
#include "compiler/passes/allow_rounding.h"
#include "compiler/passes/cache_in_words.h"
#include "compiler/passes/half_operands.h"
#include "compiler/passes/keep_products_plain.h"
#include "compiler/passes/passes.h"
#include "compiler/passes/rewrite.h"
#include "compiler/passes/route_convolutions.h"
#include "ir/graph/copy.h"
#include "ir/graph/half_products.h"
#include "ir/graph/ops.h"

namespace planish::compiler {
namespace {

bool routes_products(const Options& options) {
  return options.libraries.contains(ops::vendor_of_products(options.code.target.gpu.kind));
}

template <graph::GraphPtr (*kRun)(const graph::Graph&)>
graph::GraphPtr plain(const graph::Graph& graph, const Options& /*options*/) {
  return kRun(graph);
}

bool narrows_operands(const Options& options) {
  return options.code.target.has_gpu() && (options.code.level > 1 || options.code.precision == ElementType::bf16);
}

graph::GraphPtr widen_half_floats(const graph::Graph& graph, const Options& options) {
  return passes::widen_half_floats(graph, narrows_operands(options) && !options.code.exact);
}

bool has_byte_dot_product(const Target* cpu) { return cpu->has_dot_product(ElementType::i8); }

/// A model whose weights are all f32 rounds nothing, so its cache stays in f32 too.
graph::GraphPtr cache_in_words(const graph::Graph& graph, const Options& options) {
  const auto rounds = [&](const graph::Node& node) { return kernels::rounds_operands(node, options.code); };
  return std::ranges::any_of(graph.nodes(), rounds) ? passes::cache_in_words(graph) : graph::copy_graph(graph, {});
}

bool always(const Options& /*options*/) { return true; }
/// For a pass that changes how results are rounded.
bool unless_exact(const Options& options) { return options.code.level > 0 && !options.code.exact; }

/// This pass goes into branches and loops by itself, since it changes the types that they take.
constexpr PipelinePass kFirstPass{"widen_half_floats", widen_half_floats, always};

/// The passes that follow `widen_half_floats`, and so see only values that hold what their types say.
constexpr auto kPasses = std::to_array<PipelinePass>({
    // Metal has no f64, and OpenCL need not have it.
    {"match_folding", plain<passes::match_folding>,
     [](const Options& options) {
       const Target& target = options.code.target;
       return !target.has_gpu() || target.gpu.kind == DeviceKind::cuda;
     }},
    {"cache_in_words", cache_in_words,
     [](const Options& options) { return !options.code.exact && options.code.target.multiplies_words(); }},
    {"low_precision_state", plain<passes::low_precision_state>,
     [](const Options& options) { return !options.code.exact; }},
    {"refine_log_softmax", plain<passes::refine_log_softmax>, unless_exact},
    {"split_byte_products",
     [](const graph::Graph& graph, const Options& options) {
       return passes::split_byte_products(graph, std::ranges::any_of(options.code.target.cpus(), has_byte_dot_product));
     },
     always},
    {"multiply_quantized",
     [](const graph::Graph& graph, const Options& options) {
       // Without a dot product instruction, products of bytes are no faster than f32.
       return passes::multiply_quantized(
           graph, std::ranges::any_of(options.code.target.cpus(), has_byte_dot_product) && !options.code.exact);
     },
     [](const Options& options) { return options.code.level > 1 && !options.code.target.has_gpu(); }},
    // Before views move, while attention still looks as the model wrote it.
    {"raise_attention",
     [](const graph::Graph& graph, const Options& options) {
       return passes::raise_attention(graph, options.code.exact);
     },
     [](const Options& options) {
       // A GPU's kernel divides by the softmax's total after the second product, which rounds differently.
       const kernels::KernelOptions& code = options.code;
       return code.level > 1 && !routes_products(options) && !(code.exact && code.target.has_gpu());
     }},
    {"fold_strides", plain<passes::fold_strides>,
     [](const Options& options) {
       const kernels::KernelOptions& code = options.code;
       return code.level == 3 && !code.exact && !code.small && code.precision != ElementType::i8 &&
              !code.target.has_gpu();
     }},
    // Before the layout, so that an image is padded as it arrives, along its long rows.
    {"pad_thin_convolutions",
     [](const graph::Graph& graph, const Options& options) {
       return passes::pad_thin_convolutions(graph, !options.code.exact);
     },
     [](const Options& options) { return options.code.level > 0 && !options.code.target.has_gpu(); }},
    {"sink_transposes", plain<passes::sink_transposes>},
    {"sink_reshapes", plain<passes::sink_reshapes>},
    // After these, when nothing stands between a convolution and its batch norm.
    {"fold_channel_scales", plain<passes::fold_channel_scales>, unless_exact},
    // After that, since it takes only weights that are known before the run.
    {"fold_gates", plain<passes::fold_gates>,
     [](const Options& options) {
       return unless_exact(options) && options.code.precision == ElementType::f32 && !options.code.target.has_gpu();
     }},
    {"nest_concats", plain<passes::nest_concats>},
    // After the passes that build products anew, which would lose the mark.
    {"keep_products_plain", plain<passes::keep_products_plain>,
     [](const Options& options) { return options.code.target.pairing && unless_exact(options); }},
    // After the passes that look for products of f32, and when the views have found their places.
    {"narrow_operands",
     [](const graph::Graph& graph, const Options& options) {
       const std::string vendor = ops::vendor_of_products(options.code.target.gpu.kind);
       return passes::narrow_operands(
           graph, {options.code.precision, !routes_products(options) || ops::multiplies_halves(vendor)});
     },
     narrows_operands},
    // Last, since no pass can see into the call.
    {"route_products",
     [](const graph::Graph& graph,
        const Options&
            options) { return passes::route_products(graph, ops::vendor_of_products(options.code.target.gpu.kind)); },
     routes_products},
    {"route_convolutions",
     [](const graph::Graph& graph, const Options& options) {
       return passes::route_convolutions(graph, passes::vendor_of_convolutions(options.code.target.gpu.kind));
     },
     [](const Options& options) {
       return options.libraries.contains(passes::vendor_of_convolutions(options.code.target.gpu.kind));
     }},
});

graph::GraphPtr low_precision_products(const graph::Graph& graph, const Options& options) {
  if (options.code.precision == ElementType::i8)
    return passes::apply_int8_plan(graph, int8_layers(graph, options), options.int8);
  return passes::multiply_in_low_precision(graph, low_precision_operands(graph, options), *passes::bf16_coding());
}

bool allows_rounding(const Options& options) {
  const kernels::KernelOptions& code = options.code;
  return unless_exact(options) && !code.target.has_gpu() &&
         (code.precision == ElementType::i8 ? options.int8.allows_words : code.precision == ElementType::bf16);
}

/// The passes that come after calibration. They leave the bodies of branches and loops alone.
constexpr auto kLastPasses = std::to_array<PipelinePass>({
    {"low_precision_products", low_precision_products,
     [](const Options& options) {
       return options.code.precision != ElementType::f32 && !options.code.target.has_gpu();
     }},
    {"allow_rounding",
     [](const graph::Graph& graph, const Options& options) {
       return passes::allow_rounding(
           graph, [&](const graph::Node& node) { return kernels::gains_from_rounding(node, options.code); });
     },
     allows_rounding},
    {"band_layers",
     [](const graph::Graph& graph, const Options& options) {
       return passes::band_layers(graph, options.code.target.l2_bytes);
     },
     [](const Options& options) {
       return options.code.level > 1 && !options.code.small && !options.code.target.has_gpu();
     }},
});

graph::GraphPtr run_everywhere(const PipelinePass& pass, const graph::Graph& source, const Options& options) {
  graph::GraphPtr graph = pass.run(source, options);
  if (std::ranges::all_of(graph->nodes(), [](const graph::Node& node) { return node.regions.empty(); })) return graph;
  return passes::rewrite_regions(*graph,
                                 [&](const graph::Graph& region) { return run_everywhere(pass, region, options); });
}

}  // namespace

std::vector<PipelinePass> all_passes() {
  std::vector<PipelinePass> all{kFirstPass};
  all.insert(all.end(), kPasses.begin(), kPasses.end());
  all.insert(all.end(), kLastPasses.begin(), kLastPasses.end());
  return all;
}

graph::GraphPtr optimize_in_floats(const graph::Graph& source, const Options& options) {
  options.check();
  dump("0-source.graph", [&] { return print(source); });
  verify(source);
  int number = 0;
  const auto checked = [&](std::string_view pass, graph::GraphPtr result) {
    dump(fmt::format("{}-{}.graph", ++number, pass), [&] { return print(*result); });
    verify(*result);
    return result;
  };
  graph::GraphPtr graph = checked(kFirstPass.name, kFirstPass.run(source, options));
  for (const PipelinePass& pass : kPasses) {
    if (pass.applies(options)) graph = checked(pass.name, run_everywhere(pass, *graph, options));
  }
  return graph;
}

std::vector<passes::LowPrecisionOperand> low_precision_operands(const graph::Graph& graph, const Options& options) {
  return passes::find_operands(graph, 4 / size_of(options.code.precision), [&](const graph::Node& product) {
    return kernels::gains_from_low_precision(product, options.code, allows_rounding(options));
  });
}

passes::Int8Layers int8_layers(const graph::Graph& graph, const Options& options) {
  // Without a dot product instruction, products with 8-bit weights are no faster than f32.
  passes::Int8Layers layers{low_precision_operands(graph, options), options.ranges,
                            std::ranges::all_of(options.code.target.cpus(), has_byte_dot_product) ? 8 : 7};
  if (options.int8.is_calibrated && layers.ranges.size() != layers.operands.size())
    throw UserError(
        "this int8 code has a calibrated range for each layer, so it needs typical inputs; give them to calibrate");
  return layers;
}

graph::GraphPtr optimize(const graph::Graph& source, const Options& options) {
  graph::GraphPtr graph = optimize_in_floats(source, options);
  for (const PipelinePass& pass : kLastPasses) {
    if (!pass.applies(options)) continue;
    graph = pass.run(*graph, options);
    dump(fmt::format("last-{}.graph", pass.name), [&] { return print(*graph); });
    verify(*graph);
  }
  return graph;
}

std::vector<kernels::Program> lower_for_each_cpu(graph::Graph& optimized, const kernels::KernelOptions& options) {
  std::vector<kernels::Program> programs{kernels::lower(optimized, options)};
  for (const Target& cpu : options.target.older) {
    programs.push_back(kernels::lower(optimized, options.for_older(cpu)));
    PLANISH_CHECK(programs.back().steps.size() == programs[0].steps.size());
  }
  return programs;
}

void require_same_calibration(const graph::Graph& source, const nlohmann::ordered_json& description,
                              const std::vector<HostTensor>& ranges) {
  Options options = options_of(description);
  options.ranges = ranges;
  // The ranges are of the operands that today's passes round, which must be the library's.
  if (options.code.precision == ElementType::i8 &&
      recipe_of(description).value("code", "") != fingerprint_of_code(*optimize(source, options))) {
    throw UserError(
        "these weights do not fit the int8 library: it was compiled from another graph, with other input shapes, or by "
        "a Planish that calibrates other layers; compile the model rather than pack it");
  }
}

void pack(const EntryGraphs& source, const nlohmann::ordered_json& description, AtomicFile& file,
          const std::vector<HostTensor>& ranges, const std::string& fingerprint) {
  const graph::Graph& first = *source.list()[0].graph;
  require_same_calibration(first, description, ranges);
  Packer packer(description);
  const nlohmann::ordered_json::json_pointer stored("/annotations/fingerprint");
  if (recipe_of(description).at("model") == fingerprint_of_model(source)) {
    packer.feed_graph(source);
  } else if (description.contains(stored) && description[stored] == fingerprint) {
    // The files are those of the library's model, which today's importer only spells differently.
    for (const auto& [weight, load] : graph::named_weights(first, packer.is_language_model()))
      packer.feed(weight, load);
  } else {
    throw UserError(
        "these weights do not fit the library: it was compiled from another graph or with {}{}",
        packer.is_language_model() ? fmt::format("another {} or {}", option_name("context"), option_name("quantize"))
                                   : "other input shapes",
        description.contains(stored) ? "; compile the model rather than pack it"
                                     : ", or by a Planish that reads the model differently. Compile the model, or if "
                                       "it is the same one, give pack only its weights, in a tensor file or a dict");
  }
  packer.feed_ranges(ranges);
  packer.write([&](io::Bytes piece) { file.write(piece); }, packer.trailer());
}

}  // namespace planish::compiler
