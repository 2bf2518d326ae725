"""OpenVINO GenAI on a GGUF file. It runs in an environment of its own, which `make python-genai` makes."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from bench.language_turns import HEAT, Turn, Work, seeded_tokens
from bench.language_worker import ROOT

GENAI_PYTHON = ROOT / ".venv/genai/bin/python"


class OpenVinoGenAi:
    def __init__(self, file: Path, threads: int, paged_attention: bool) -> None:
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        import openvino_genai as genai

        # Left alone, it would compute in bf16 where it can, and keep an 8-bit cache, which no other engine does.
        options = {
            "INFERENCE_NUM_THREADS": threads,
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "f32",
            "KV_CACHE_PRECISION": "f16",
            "DYNAMIC_QUANTIZATION_GROUP_SIZE": 32,
            "ATTENTION_BACKEND": "PA" if paged_attention else "SDPA",
        }
        if paged_attention:
            # These are the pipeline's defaults, except that it would answer a repeated prompt from its cache.
            scheduler = genai.SchedulerConfig()
            scheduler.enable_prefix_caching = False
            scheduler.max_num_batched_tokens = sys.maxsize
            options["scheduler_config"] = scheduler
        # The race gives token ids, so the tokenizer is an empty one. It cannot build one from a seeded model's file.
        with tempfile.TemporaryDirectory() as empty:
            self._pipeline = genai.LLMPipeline(str(file), genai.Tokenizer(empty), "CPU", **options)
        # It builds kernels for each new length of prompt, which would count against it in the heat.
        self.take_turn(Work(HEAT.prompt, 2))

    def take_turn(self, work: Work) -> Turn:
        import openvino as ov
        import openvino_genai as genai

        ids = seeded_tokens(work.prompt)[np.newaxis]
        # The first token of the reply comes from the prompt's logits, so each later one is a step of decoding.
        steps = work.new if "decode" in work.phases else 0
        result = self._pipeline.generate(
            genai.TokenizedInputs(ov.Tensor(ids), ov.Tensor(np.ones_like(ids))),
            genai.GenerationConfig(max_new_tokens=1 + steps, eos_token_id=0, ignore_eos=True),
        )
        reply = list(result.tokens[0])
        if len(reply) != 1 + steps:
            raise RuntimeError(f"it made {len(reply)} tokens, not {1 + steps}")
        rates = {"prefill": 1e3 * work.prompt / result.perf_metrics.get_ttft().mean}
        if steps:
            rates["decode"] = 1e3 / result.perf_metrics.get_tpot().mean
        return Turn(rates, greedy=reply)
